"""Finds the commands that start an engine in shell text. Nothing is executed."""
