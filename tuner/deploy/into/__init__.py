"""`tuner export --into`: puts a measured config into the user's own file, whatever its format."""
