"""What stands between a rule and its origin: loaders, limits, known IDs and the change stream."""
