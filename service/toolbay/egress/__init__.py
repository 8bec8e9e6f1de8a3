"""The proxy for traffic out of a sandbox."""
