"""Forwards each request to the replica that owns its session."""
