"""Arithmetic on what a config needs of a device's memory. It steers, and is never exported as measured."""
