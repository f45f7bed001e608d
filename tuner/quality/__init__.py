"""Whether a config still answers well: the output check, and the quality gate."""
