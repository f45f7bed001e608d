"""Before the first launch: finds the devices, the engine and the model on each node."""
