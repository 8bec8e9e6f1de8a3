"""Pauses the agent's own threads, so that none of them writes while the sandbox's files are copied.

A thread that may write is `working`. It stops at its next `pause_point`, or at the end of an `idle` block.
Neither may be reached with a lock that the channel's reader takes.
"""

import contextlib
import threading
import time
from collections.abc import Iterator

_POLL_S = 0.002

_working: set[int] = set()
_is_open = threading.Event()
_is_open.set()
_closing = threading.Lock()


class working(contextlib.ContextDecorator):  # noqa: N801
    """Waits while the gate is closed, and then counts this thread as one that may write."""

    def __enter__(self) -> None:
        _enter(threading.get_ident())

    def __exit__(self, *_: object) -> None:
        _working.discard(threading.get_ident())


@contextlib.contextmanager
def idle() -> Iterator[None]:
    """Mark a block that only waits."""
    was_working = (thread := threading.get_ident()) in _working
    _working.discard(thread)
    try:
        yield
    finally:
        if was_working:
            _enter(thread)


def pause_point() -> None:
    if not _is_open.is_set() and (thread := threading.get_ident()) in _working:
        _enter(thread)


@contextlib.contextmanager
def closed(patience_s: float) -> Iterator[None]:
    """Pause all other threads for the block.

    One that has not stopped in time is taken to be waiting for a lock that a paused one has.
    """
    with idle(), _closing:
        _is_open.clear()
        try:
            deadline = time.monotonic() + patience_s
            while _working and time.monotonic() < deadline:
                time.sleep(_POLL_S)
            yield
        finally:
            _is_open.set()


def _enter(thread: int) -> None:
    # It is listed before it looks, and `closed` closes before it looks, so one of them sees the other.
    _working.add(thread)
    while not _is_open.is_set():
        _working.discard(thread)
        _is_open.wait()
        _working.add(thread)
