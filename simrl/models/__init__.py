"""Language models: what may be asked of one, over HTTP or in this process."""
