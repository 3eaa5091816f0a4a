"""Scenarios that show what Forebay does for an origin, and the harness that runs them."""
