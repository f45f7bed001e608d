"""How good the exported config is for the launches spent. docs/benchmarks.md has the method."""
