"""Which ignored files are caches: tools regenerate them, so losing them does no harm."""

import re

_NAMES = (
    *("__pycache__", ".pytest_cache", ".mypy_cache", ".ruff_cache", ".hypothesis", ".coverage"),
    *(".eslintcache", ".next", ".turbo", ".parcel-cache", ".vite", ".vite-temp", "node_modules/.cache"),
)
_CACHE = re.compile(
    rb"(?:\A|/)(?:%s)(?:/|\Z)|\.(?:py[co]|tsbuildinfo)\Z" % "|".join(map(re.escape, _NAMES)).encode()
)


def is_cache(path: bytes) -> bool:
    """Whether a path is a cache or lies in one."""
    return _CACHE.search(path) is not None
