"""Settings from flags, variables and the file."""
