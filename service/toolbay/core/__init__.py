"""Errors, base types and rights, which every other package uses."""
