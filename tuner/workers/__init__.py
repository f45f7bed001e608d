"""Ray, placement, and one trial from launch to stop."""
