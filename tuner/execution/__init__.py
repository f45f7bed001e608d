"""Where a launch runs, and what a worker does for it. It knows nothing of Optuna."""
