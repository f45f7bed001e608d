"""Reading and checking the YAML that a user writes."""
