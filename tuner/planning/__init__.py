"""What can be said before anything is launched: of a spec, and of the machines."""
