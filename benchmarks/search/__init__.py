"""How many launches a search needs to reach the front. docs/benchmarks.md has the method."""
