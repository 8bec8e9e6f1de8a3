"""System calls on absolute paths that start their lookup at an open mount point, and not at the root.

The root may be FUSE, where passing through it takes ten times as long as all the rest of a lookup. A mount
point directly under it can't be renamed or removed, so its descriptor always means what its path does.
"""

import functools
import os
from stat import S_IFDIR, S_IFMT, S_IFREG

from toolbay_agent.disk_usage import mount_points

_MAX_CACHED_PATHS = 64
_MAX_CHARS = 1000
"""A longer path may be over PATH_MAX. Were it shortened, it could pass a link that `realpath` can't see."""

_mount_points = functools.cache(mount_points)


@functools.lru_cache(maxsize=_MAX_CACHED_PATHS)
def descriptor(path: str) -> int | None:
    """Return a descriptor of a mount point, which stays open. None for any other path."""
    try:
        return _open_directory(path) if path in _mount_points() else None
    except OSError:
        return None


@functools.lru_cache(maxsize=_MAX_CACHED_PATHS)
def shortcut(path: str, mount_point: str | None = None) -> tuple[str, int | None]:
    """Return a path and a `dir_fd` that together mean this path. By default they skip its first name."""
    top = mount_point or path[: path.find("/", 1) + 1][:-1]
    if len(path) < _MAX_CHARS and path.startswith(top + "/") and (fd := descriptor(top)) is not None:
        return "." + path[len(top) :], fd
    return path, None


def stat(path: str, *, follow_symlinks: bool = True) -> os.stat_result:
    if path.rfind("/") == 0 and (fd := descriptor(path)) is not None:
        return os.fstat(fd)
    name, fd = shortcut(path)
    try:
        return os.stat(name, dir_fd=fd, follow_symlinks=follow_symlinks)
    except OSError as error:
        error.filename = path
        raise


lstat = functools.partial(stat, follow_symlinks=False)


def isdir(path: str) -> bool:
    return _type_of(path) == S_IFDIR


def isfile(path: str) -> bool:
    return _type_of(path) == S_IFREG


def access(path: str, mode: int) -> bool:
    name, fd = shortcut(path)
    return os.access(name, mode, dir_fd=fd)


def open_fd(path: str, flags: int, mode: int = 0o777) -> int:
    name, fd = shortcut(path)
    try:
        return os.open(name, flags, mode, dir_fd=fd)
    except OSError as error:
        error.filename = path
        raise


def rename(old: str, new: str) -> None:
    (old_name, old_fd), (new_name, new_fd) = shortcut(old), shortcut(new)
    try:
        os.rename(old_name, new_name, src_dir_fd=old_fd, dst_dir_fd=new_fd)
    except OSError as error:
        error.filename, error.filename2 = old, new
        raise


def _type_of(path: str) -> int | None:
    try:
        return S_IFMT(stat(path).st_mode)
    except (OSError, ValueError):
        return None


@functools.cache
def _open_directory(path: str) -> int:
    return os.open(path, os.O_PATH | os.O_DIRECTORY)
