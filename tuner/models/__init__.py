"""Getting a checkpoint onto a node, and reading its shape."""
