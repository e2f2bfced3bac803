"""The shared nouns, and the reading of files."""
