"""Whether one config is better than another: the statistics, and the confirmation of a winner."""
