"""Framing and encoding of the Redis protocol."""
