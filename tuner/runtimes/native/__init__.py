"""An engine as a process on the node."""
