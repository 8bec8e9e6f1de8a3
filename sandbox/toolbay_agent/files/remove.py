"""Removing a file, a link or a tree of any depth. No link is ever followed."""

import errno
import os
import stat
from collections.abc import Callable, Iterator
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


def remove(real: str, check: Callable[[], None] = lambda: None) -> int:
    """Remove whatever has this name, with all that is in it, and return how many entries that was.

    `check` raises to stop the work. A failure is an OSError that names the entry, and what went before it
    stays removed.
    """
    if not stat.S_ISDIR(os.lstat(real).st_mode):
        os.unlink(real)
        return 1
    count = 1
    for entry in bottom_up(real):
        check()
        try:
            (os.rmdir if entry.is_directory else os.unlink)(entry.name, dir_fd=entry.parent_fd)
        except FileNotFoundError:
            continue
        except OSError as error:
            closed = error.errno == errno.ENOTEMPTY and _is_closed(entry)
            number = errno.EACCES if closed else error.errno or errno.EIO
            raise OSError(number, os.strerror(number), entry.path(real)) from None
        count += 1
    os.rmdir(real)
    return count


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
            if not entry.is_directory or _is_closed(entry):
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


def _is_closed(entry: Entry) -> bool:
    return not os.access(entry.name, os.R_OK | os.X_OK, dir_fd=entry.parent_fd)


def _listing(fd: int) -> list[tuple[str, bool]]:
    with os.scandir(fd) as entries:
        return [(entry.name, entry.is_dir(follow_symlinks=False)) for entry in entries]


def _step(fd: int, name: str) -> int:
    following = os.open(name, _DIRECTORY, dir_fd=fd)
    os.close(fd)
    return following
