"""Asks a running engine what shows the quality of its answers."""
