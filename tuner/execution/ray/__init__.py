"""The executor that runs tasks on Ray."""
