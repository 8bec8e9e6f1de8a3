"""Lets code that writes files ask for room, with no knowledge of the session."""

import contextlib
import os
from collections.abc import Callable, Iterator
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


@contextlib.contextmanager
def checked_by(check: Callable[[int], None]) -> Iterator[None]:
    """Have `check` answer this thread's `require_room` during the block."""
    token = _check.set(check)
    try:
        yield
    finally:
        _check.reset(token)
