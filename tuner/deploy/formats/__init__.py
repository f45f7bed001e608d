"""The kinds of file that describe a deployment. Each module reads one, and edits it for `--into`."""
