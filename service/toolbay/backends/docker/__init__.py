"""Sandboxes as containers of a Docker engine, local or remote."""

from toolbay.backends.docker.backend import DockerBackend
from toolbay.schemas.settings.backends import DockerSettings

__all__ = ["DockerBackend", "DockerSettings"]
