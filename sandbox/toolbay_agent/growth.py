"""Lets code that writes files ask for room, with no knowledge of the session."""

import os
from collections.abc import Callable
from contextvars import ContextVar

ENTRY_BYTES = 4096
"""What a new name is taken to cost."""

_RECHECK_BYTES = 64 * 1024

_check: ContextVar[Callable[[int], None] | None] = ContextVar("growth", default=None)


def require_room(size_bytes: int) -> None:
    """Raise OSError, as a full disk does, if this much more would pass the sandbox's disk limit."""
    if size_bytes > 0 and (check := _check.get()):
        check(size_bytes)


def require_fit(fd: int, growth_bytes: int) -> None:
    """Ask again once a large file is written: a FUSE file system counts its bytes only after a close."""
    if growth_bytes > _RECHECK_BYTES and (check := _check.get()):
        os.close(os.dup(fd))
        check(0)


class checked_by:  # noqa: N801
    """Has `check` answer this thread's `require_room` during a block."""

    def __init__(self, check: Callable[[int], None]) -> None:
        self._check = check

    def __enter__(self) -> None:
        self._token = _check.set(self._check)

    def __exit__(self, *_: object) -> None:
        _check.reset(self._token)
