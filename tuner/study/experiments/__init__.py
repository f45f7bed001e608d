"""The parts of a study, and the check of a rate."""
