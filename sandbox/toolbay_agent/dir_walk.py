"""Walks a tree of any depth, following no link."""

import errno
import os
from collections.abc import Iterator
from typing import NamedTuple

_DIRECTORY = os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW


class Entry(NamedTuple):
    parent_fd: int
    """Open until the next entry is asked for."""
    name: str
    is_directory: bool
    trail: list[str]
    """The directories between the top and this entry. The walk goes on to change it."""

    def path(self, top: str) -> str:
        return os.path.join(top, "/".join([*self.trail, self.name]))


def bottom_up(top: str) -> Iterator[Entry]:
    """Everything under a directory, each directory after its content.

    One descriptor is open at a time and no long path is used, so depth meets no limit of the system.
    """
    fd = os.open(top, _DIRECTORY)
    trail: list[str] = []
    try:
        levels = [(os.fstat(fd), _listing(fd))]
        while trail or levels[-1][1]:
            if not levels[-1][1]:
                levels.pop()
                fd = _step(fd, "..")
                if not os.path.samestat(os.fstat(fd), levels[-1][0]):
                    raise OSError(errno.ESTALE, "A directory in it was moved meanwhile", top)
                yield Entry(fd, trail.pop(), True, trail)
                continue
            entry = Entry(fd, *levels[-1][1].pop(), trail)
            # A directory that can't be entered can still be removed, if it is empty.
            if not entry.is_directory or is_closed(entry):
                yield entry
                continue
            try:
                fd = _step(fd, entry.name)
            except FileNotFoundError:
                continue
            except OSError as error:
                raise OSError(error.errno, error.strerror, entry.path(top)) from None
            trail.append(entry.name)
            levels.append((os.fstat(fd), _listing(fd)))
    finally:
        os.close(fd)


def is_closed(entry: Entry) -> bool:
    return not os.access(entry.name, os.R_OK | os.X_OK, dir_fd=entry.parent_fd)


def _listing(fd: int) -> list[tuple[str, bool]]:
    with os.scandir(fd) as entries:
        return [(entry.name, entry.is_dir(follow_symlinks=False)) for entry in entries]


def _step(fd: int, name: str) -> int:
    following = os.open(name, _DIRECTORY, dir_fd=fd)
    os.close(fd)
    return following
