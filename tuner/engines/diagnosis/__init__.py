"""Why an engine failed, from its log."""
