"""Tells an ignored file that may be someone's work from one that a tool makes again by itself."""

import os
import re
from collections.abc import Callable

from toolbay_agent.files.caches import is_cache

_INSTALLED = re.compile(r"node_modules|\.[tn]ox|\.gradle|\.DS_Store|.*\.egg-info")
"""Installed or generated files: slower to make again than a cache, but not anyone's work either."""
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
    if is_cache(os.fsencode(name)) or _INSTALLED.fullmatch(name):
        return True
    return any(os.path.isfile(os.path.join(real, marker)) for marker in _MARKERS)
