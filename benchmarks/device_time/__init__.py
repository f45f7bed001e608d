"""Device time to a confirmed answer, beside the last release."""
