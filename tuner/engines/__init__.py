"""The server being tuned: its flags, environment, processes and failures."""
