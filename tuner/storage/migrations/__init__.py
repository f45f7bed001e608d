"""Brings a study of an earlier format up to date. What an earlier release did is known here alone."""
