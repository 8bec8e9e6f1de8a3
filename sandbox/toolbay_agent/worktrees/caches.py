"""Tells an ignored file that may be someone's work from one that a tool makes again by itself."""

import os
from collections.abc import Callable

_NAMES = {
    *(
        "__pycache__",
        ".pytest_cache",
        ".mypy_cache",
        ".ruff_cache",
        ".hypothesis",
        ".tox",
        ".nox",
        ".coverage",
    ),
    *("node_modules", ".eslintcache", ".parcel-cache", ".turbo", ".gradle", ".sass-cache", ".DS_Store"),
}
_ENDINGS = (".pyc", ".pyo", ".egg-info", ".tsbuildinfo")
_MARKERS = ("CACHEDIR.TAG", "pyvenv.cfg")
"""A directory with one of these is a cache or a virtual environment."""


def is_only_cache(top: str, path: str, check: Callable[[], None]) -> bool:
    """Whether a path under `top` is a cache, lies in one, or is a directory with nothing else in it."""
    real = top
    for name in path.rstrip("/").split("/"):
        if _is_cache(real := os.path.join(real, name)):
            return True
    pending = [real]
    while pending:
        check()
        if os.path.islink(real := pending.pop()) or not os.path.isdir(real):
            return False
        with os.scandir(real) as entries:
            pending += (entry.path for entry in entries if not _is_cache(entry.path))
    return True


def _is_cache(real: str) -> bool:
    name = os.path.basename(real)
    return (
        name in _NAMES
        or name.endswith(_ENDINGS)
        or any(os.path.isfile(f"{real}/{each}") for each in _MARKERS)
    )
