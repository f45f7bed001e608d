"""Runs an engine from an image, with Docker, Podman or Apptainer."""
