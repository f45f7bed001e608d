"""Storage and exports."""
