"""Passwords, tokens and certificates, from files that may change at any time."""
