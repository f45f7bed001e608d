"""The default search, which knows how an inference server spends its memory and its time."""
