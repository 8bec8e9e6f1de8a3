"""The writing end of a command's standard input."""

import os
import threading
import time

from toolbay_agent.call import Call
from toolbay_agent.poller import Flag, wait

_LOCK_POLL_S = 0.05


class Stdin:
    """A non-blocking input pipe. Writers take turns, so their data never mixes."""

    def __init__(self, fd: int | None) -> None:
        """Take over a descriptor. Without one, the input is closed from the start."""
        self.fd = fd
        self._write_lock = threading.Lock()
        self._closing = Flag()
        if fd is not None:
            os.set_blocking(fd, False)

    def try_write(self, data: bytes | memoryview) -> int:
        """Write what the pipe takes now. Raises BrokenPipeError if it will never take any more."""
        if self.fd is None or self._closing:
            raise BrokenPipeError
        try:
            return os.write(self.fd, data)
        except BlockingIOError:
            return 0

    def write(self, data: bytes, call: Call, deadline: float) -> int:
        """Write until the deadline and return the bytes written. Raises BrokenPipeError like `try_write`."""
        while not self._write_lock.acquire(timeout=_LOCK_POLL_S):
            call.check()
            if time.monotonic() >= deadline:
                return 0
        rest = memoryview(data)
        try:
            while (rest := rest[self.try_write(rest) :]) and time.monotonic() < deadline:
                assert self.fd is not None
                wait(call.cancelled, self._closing, write=[self.fd], timeout_s=deadline - time.monotonic())
                call.check()
        finally:
            self._write_lock.release()
        return len(data) - len(rest)

    def close(self) -> None:
        self._closing.set()
        with self._write_lock:
            if self.fd is not None:
                os.close(self.fd)
                self.fd = None
