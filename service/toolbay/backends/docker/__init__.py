"""Sandboxes as containers of a Docker engine, local or remote."""
