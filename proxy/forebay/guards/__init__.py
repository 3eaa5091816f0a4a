"""What a client may do, how fast, and the audit lines about it."""
