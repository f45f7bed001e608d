"""`tuner size`: how many replicas a rate takes, and a launch that checks it."""
