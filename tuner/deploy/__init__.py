"""The user's own files that start an engine: reading them, editing them and writing new ones."""
