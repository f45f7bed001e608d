"""What a spec would do, with nothing launched."""
