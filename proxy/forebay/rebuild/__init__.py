"""Leases and grace copies: one rebuild per missing key across a fleet."""
