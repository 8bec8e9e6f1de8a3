"""The writing end of a command's standard input."""

import os
import threading
import time

from toolbay_agent.call import Call
from toolbay_agent.poller import Flag, wait

_TURN_CHECK_S = 0.05


class Stdin:
    """Writers take turns, so their data never mixes."""

    def __init__(self, fd: int | None) -> None:
        """Without a descriptor it is closed from the start."""
        self.fd = fd
        self._turn = threading.Lock()
        self._closing = Flag()
        if fd is not None:
            os.set_blocking(fd, False)

    def offer(self, data: bytes | memoryview) -> int:
        """Write what the pipe takes now. Raises BrokenPipeError if it will never take any more."""
        if self.fd is None or self._closing:
            raise BrokenPipeError
        try:
            return os.write(self.fd, data)
        except BlockingIOError:
            return 0

    def write(self, data: bytes, call: Call, deadline: float) -> int:
        """Returns how much was written by the deadline. Raises BrokenPipeError as `offer` does."""
        while not self._turn.acquire(timeout=_TURN_CHECK_S):
            call.check()
            if time.monotonic() >= deadline:
                return 0
        rest = memoryview(data)
        try:
            while (rest := rest[self.offer(rest) :]) and time.monotonic() < deadline:
                assert self.fd is not None
                wait(call.cancelled, self._closing, write=[self.fd], timeout_s=deadline - time.monotonic())
                call.check()
        finally:
            self._turn.release()
        return len(data) - len(rest)

    def close(self) -> None:
        self._closing.set()
        with self._turn:
            if self.fd is not None:
                os.close(self.fd)
                self.fd = None
