"""How many replicas a rate takes, and what they cost."""
