"""Waiting for several things at once, with no thread for each: a sandbox may have no PID to spare."""

import os
import select
import threading
from collections.abc import Collection

from toolbay_agent import thread_gate


class Flag:
    """Like `threading.Event`, but `wait` can watch it together with other flags and descriptors."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._is_set = False
        self._wake_fds: set[int] = set()

    def __bool__(self) -> bool:
        return self._is_set

    def set(self) -> None:
        with self._lock:
            self._is_set = True
            for wake_fd in self._wake_fds:
                os.eventfd_write(wake_fd, 1)

    def clear(self) -> None:
        self._is_set = False

    def _subscribe(self, wake_fd: int) -> None:
        with self._lock:
            self._wake_fds.add(wake_fd)
            if self._is_set:
                os.eventfd_write(wake_fd, 1)

    def _unsubscribe(self, wake_fd: int) -> None:
        with self._lock:
            self._wake_fds.discard(wake_fd)


def wait(
    *flags: Flag, read: Collection[int] = (), write: Collection[int] = (), timeout_s: float | None = None
) -> set[int]:
    """Block until a flag is set, a descriptor is ready or closed, or the time is up.

    Returns the ready descriptors. A timeout of zero or less does not block.
    """
    poll = select.poll()
    for fd in {*read, *write}:
        poll.register(fd, (select.POLLIN if fd in read else 0) | (select.POLLOUT if fd in write else 0))
    wake_fd = os.eventfd(0)
    try:
        poll.register(wake_fd, select.POLLIN)
        for flag in flags:
            flag._subscribe(wake_fd)
        with thread_gate.idle():
            ready = poll.poll(None if timeout_s is None else max(timeout_s, 0) * 1000)
    finally:
        for flag in flags:
            flag._unsubscribe(wake_fd)
        os.close(wake_fd)
    return {fd for fd, _ in ready} - {wake_fd}
