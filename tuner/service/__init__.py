"""`tuner serve`: a durable queue of jobs behind an HTTP API and a page."""
