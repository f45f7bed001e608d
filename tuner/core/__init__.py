"""What every layer shares: errors, units, configs, flags, and the record of a launch."""
