"""One run: prepares the studies of its specs, and drives them on the cluster."""
