"""Links to Redis, and the way a request takes to its node."""
