"""The one loop, and the experiments that it drives."""
