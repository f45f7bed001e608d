"""Puts a measured config into the user's own Compose or Kubernetes file."""
