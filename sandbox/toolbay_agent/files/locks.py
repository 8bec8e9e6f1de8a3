"""Keeps concurrent calls from changing one file at the same time."""

import contextlib
import os
import stat
import threading
from collections.abc import Hashable, Iterator

_released = threading.Condition()
_holders: dict[Hashable, int] = {}


@contextlib.contextmanager
def locked(*reals: str) -> Iterator[None]:
    """Lock the files, which need not exist, under all of their hard links.

    They are taken all at once, so two callers can't deadlock. A holder may lock the same files again.
    """
    me = threading.get_ident()
    keys = {key for real in reals for key in _keys(real)}
    with _released:
        _released.wait_for(lambda: all(_holders.get(key, me) == me for key in keys))
        taken = [key for key in keys if key not in _holders]
        _holders.update(dict.fromkeys(taken, me))
    try:
        yield
    finally:
        with _released:
            for key in taken:
                del _holders[key]
            _released.notify_all()


def _keys(real: str) -> Iterator[Hashable]:
    yield real
    # A file with one name gets a new inode on each save. One with several is written in place.
    with contextlib.suppress(OSError):
        status = os.lstat(real)
        if status.st_nlink > 1 and stat.S_ISREG(status.st_mode):
            yield status.st_dev, status.st_ino
