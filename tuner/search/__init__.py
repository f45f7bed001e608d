"""Choosing configs, and judging what they measured."""
