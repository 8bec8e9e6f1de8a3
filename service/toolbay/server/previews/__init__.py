"""Proxies requests for preview URLs to a port in a sandbox."""
