"""Chooses configs. It knows nothing of processes or HTTP."""
