"""The `simrl` command."""
