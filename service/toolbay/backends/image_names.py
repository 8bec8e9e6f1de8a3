"""The canonical spelling of an image's name."""

import re

_HUB = "docker.io"

_HUB_ALIASES = {"index.docker.io", "registry-1.docker.io"}


def full_name(name: str) -> str:
    """Expand a short name with the registry and the `library/` that it leaves out."""
    first, slash, rest = name.partition("/")
    is_host = slash and (
        first == "localhost" or first != first.lower() or any(mark in first for mark in ".:")
    )
    host, path = (_host(first), rest) if is_host else (_HUB, name)
    return f"{host}/library/{path}" if host == _HUB and "/" not in path else f"{host}/{path}"


def repository_of(name: str) -> str:
    return re.sub(r":[^:/]*$", "", full_name(name).partition("@")[0])


def _host(host: str) -> str:
    return _HUB if host.lower() in _HUB_ALIASES else host.lower()
