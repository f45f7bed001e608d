"""Reads the user's prompts, request logs and traces."""
