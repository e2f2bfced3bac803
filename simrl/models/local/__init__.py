"""Models in this process, run by torch."""
