"""Resolves and compares absolute paths, with no policy applied."""

import os
import stat
from collections.abc import Iterator

from toolbay_agent import mounts


def is_under(path: str, directory: str) -> bool:
    """Whether a normalised absolute path is the directory or lies in it."""
    return path == directory or path.startswith(directory.rstrip("/") + "/")


def real_path(path: str, *, follow: bool = True) -> str:
    """Resolve the links in an absolute path that need not exist; the last one only if `follow`."""
    if not follow:
        parent, name = os.path.split(path.rstrip("/") or "/")
        if name not in ("", ".", ".."):
            return os.path.join(real_path(parent), name)
    return path if _is_real(path) else os.path.realpath(path)


def _is_real(path: str) -> bool:
    """Whether a path is already real. Most are, and this is several times faster than `realpath`."""
    if not path.startswith("/") or path.startswith("//") or os.path.normpath(path) != path:
        return False
    end = 0
    while end < len(path):
        if (end := path.find("/", end + 1)) < 0:
            end = len(path)
        if _is_link(path[:end]):
            return False
    return True


def _is_link(path: str) -> bool:
    try:
        return stat.S_ISLNK(mounts.lstat(path).st_mode)
    except (OSError, ValueError):
        return False


def repository_of(directory: str) -> str | None:
    return next((each for each in upwards(directory) if os.path.exists(os.path.join(each, ".git"))), None)


def upwards(directory: str) -> Iterator[str]:
    yield directory
    while directory != "/":
        yield (directory := os.path.dirname(directory))


def is_directory(real: str) -> bool:
    return os.path.isdir(real) and not os.path.islink(real)
