"""A result as files: best.yaml, serve.sh, Compose, Kubernetes, summaries and the report."""
