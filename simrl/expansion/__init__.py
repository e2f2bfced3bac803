"""Growing a few seed tasks or traces into many verified ones."""
