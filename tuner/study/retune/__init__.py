"""The check of a committed config after a change."""
