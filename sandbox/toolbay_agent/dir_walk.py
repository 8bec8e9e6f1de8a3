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
    parents: list[str]
    """The directories between the top and this entry. The walk mutates this list as it continues."""

    def path(self, top: str) -> str:
        return os.path.join(top, "/".join([*self.parents, self.name]))


def bottom_up(top: str) -> Iterator[Entry]:
    """Yield everything under a directory, each directory after its content.

    One descriptor is open at a time and no long path is used, so no system limit restricts the depth.
    """
    fd = os.open(top, _DIRECTORY)
    parents: list[str] = []
    try:
        levels = [(os.fstat(fd), _listing(fd))]
        while parents or levels[-1][1]:
            if not levels[-1][1]:
                levels.pop()
                fd = _change_dir(fd, "..")
                if not os.path.samestat(os.fstat(fd), levels[-1][0]):
                    raise OSError(errno.ESTALE, "A directory in it was moved meanwhile", top)
                yield Entry(fd, parents.pop(), True, parents)
                continue
            entry = Entry(fd, *levels[-1][1].pop(), parents)
            # A directory that can't be entered can still be removed, if it is empty.
            if not entry.is_directory or is_closed(entry):
                yield entry
                continue
            try:
                fd = _change_dir(fd, entry.name)
            except FileNotFoundError:
                continue
            except OSError as error:
                raise OSError(error.errno, error.strerror, entry.path(top)) from None
            parents.append(entry.name)
            levels.append((os.fstat(fd), _listing(fd)))
    finally:
        os.close(fd)


def is_closed(entry: Entry) -> bool:
    return not os.access(entry.name, os.R_OK | os.X_OK, dir_fd=entry.parent_fd)


def _listing(fd: int) -> list[tuple[str, bool]]:
    with os.scandir(fd) as entries:
        return [(entry.name, entry.is_dir(follow_symlinks=False)) for entry in entries]


def _change_dir(fd: int, name: str) -> int:
    next_fd = os.open(name, _DIRECTORY, dir_fd=fd)
    os.close(fd)
    return next_fd
