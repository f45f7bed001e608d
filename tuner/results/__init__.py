"""A study's answer as a typed record, and its file."""
