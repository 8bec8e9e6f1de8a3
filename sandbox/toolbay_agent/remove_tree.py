"""Removing a file, a link or a tree of any depth. No link is ever followed."""

import errno
import os
import stat
from collections.abc import Callable

from toolbay_agent.dir_walk import bottom_up, is_closed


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
            closed = error.errno == errno.ENOTEMPTY and is_closed(entry)
            number = errno.EACCES if closed else error.errno or errno.EIO
            raise OSError(number, os.strerror(number), entry.path(real)) from None
        count += 1
    os.rmdir(real)
    return count
