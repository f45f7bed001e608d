"""Starts each engine as a Pod."""
