"""Rules, the local store and TTL jitter."""
