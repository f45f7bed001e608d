"""From launches to a verdict: the statistics, and the records that hold the answer."""
