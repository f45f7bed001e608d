"""What the runtimes share that start an engine on the worker's own host: locks, cores, ports and /proc."""
