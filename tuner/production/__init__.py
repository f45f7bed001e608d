"""Production's traffic without its text: from metrics or a log, as a trace, and against a result."""
