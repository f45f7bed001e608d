"""A measured config as a new file."""
