"""Keeps concurrent calls from changing one file at the same time."""

import stat
import threading
from collections.abc import Hashable

from toolbay_agent import mounts

_lock = threading.Lock()
_released = threading.Condition(_lock)
_holders: dict[Hashable, int] = {}


class locked:  # noqa: N801
    """Locks the files for a block. They need not exist, and are locked under all of their hard links.

    They are taken all at once, so two callers can't deadlock. A holder may lock the same files again.
    """

    def __init__(self, *reals: str) -> None:
        self._reals = reals
        self._taken: set[Hashable] = set()

    def __enter__(self) -> None:
        me = threading.get_ident()
        keys = {*self._reals, *filter(None, map(_shared_inode, self._reals))}
        with _lock:
            while (held := keys & _holders.keys()) and any(_holders[key] != me for key in held):
                _released.wait()
            self._taken = keys - held
            _holders.update(dict.fromkeys(self._taken, me))

    def __exit__(self, *_: object) -> None:
        if self._taken:
            with _lock:
                for key in self._taken:
                    del _holders[key]
                _released.notify_all()


def _shared_inode(real: str) -> Hashable | None:
    # A file with one name gets a new inode on each save. One with several is written in place.
    try:
        status = mounts.lstat(real)
    except OSError:
        return None
    return (status.st_dev, status.st_ino) if status.st_nlink > 1 and stat.S_ISREG(status.st_mode) else None
