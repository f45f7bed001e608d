"""Detecting hardware; one module per vendor."""
