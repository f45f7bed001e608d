"""What each command does: a file or a folder for each, with its Python function. `opening` starts a run."""
