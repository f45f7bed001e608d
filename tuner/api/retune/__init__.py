"""Checks an exported config after a change, and searches again."""
