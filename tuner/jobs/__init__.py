"""The durable queue of jobs behind `tuner serve`, and its client."""
