"""Applying load to a running server and measuring it."""
