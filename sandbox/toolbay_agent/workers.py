"""The threads that read the channel and run its calls, as leader and followers."""

import os
import select
import sys
import threading
from collections import deque
from collections.abc import Callable
from typing import NoReturn

_RESERVE = 3
"""Idle threads: two for the next calls, and one to go on reading."""
_MAX_IDLE = 7

Job = Callable[[], None]


class Workers:
    """Runs each job at once, on a thread of its own, as a rule the one that has read it.

    All idle threads wait on one epoll, and the kernel wakes only one of them for new input, so a call costs
    no hand-over. The last idle thread never takes a job, so there is always one to read.

    Threads count against the sandbox's process limit. A few are started ahead of need, so that calls are
    still answered when commands have used that limit up.
    """

    def __init__(self, fd: int, read: Callable[[], None]) -> None:
        """Have one thread at a time call `read` when `fd` is readable. If it raises, the process exits."""
        self._fd = fd
        self._read = read
        self._jobs: deque[Job] = deque()
        self._lock = threading.Lock()
        self._idle = 1
        self._wake_fd = os.eventfd(0)
        self._epoll = select.epoll()
        self._epoll.register(fd, select.EPOLLIN | select.EPOLLONESHOT)
        self._epoll.register(self._wake_fd, select.EPOLLIN | select.EPOLLET)

    def submit(self, job: Job) -> None:
        """Queue a job, to start when `read` returns. Only `read` may call this."""
        self._jobs.append(job)

    def run(self) -> NoReturn:
        """Make this thread one of the workers, for good."""
        with self._lock:
            self._replenish()
        while True:
            self._take_turn()

    def _work(self) -> None:
        while True:
            self._take_turn()
            with self._lock:
                if self._idle > _MAX_IDLE:
                    self._idle -= 1
                    return

    def _take_turn(self) -> None:
        try:
            [(fd, _)] = self._epoll.poll(-1, 1)
            if fd == self._fd:
                self._read()
                self._epoll.modify(fd, select.EPOLLIN | select.EPOLLONESHOT)
        except BaseException as error:
            # Nothing would ever be read again. The service restarts a sandbox whose agent has ended.
            try:
                _report(error)
            finally:
                os._exit(1)
        while self._jobs and (job := self._take_job()):
            try:
                job()
            except Exception as error:
                _report(error)
            finally:
                with self._lock:
                    self._idle += 1

    def _take_job(self) -> Job | None:
        with self._lock:
            if not self._jobs:
                return None
            self._idle -= 1
            self._replenish()
            if not self._idle:
                # The job waits for a thread that ends its own, or for the next input.
                self._idle = 1
                return None
            job = self._jobs.popleft()
            if self._jobs:
                os.eventfd_write(self._wake_fd, 1)
            return job

    def _replenish(self) -> None:
        while self._idle < _RESERVE:
            try:
                threading.Thread(target=self._work, name="worker", daemon=True).start()
            except (RuntimeError, MemoryError):
                return
            self._idle += 1


def _report(error: BaseException) -> None:
    sys.excepthook(type(error), error, error.__traceback__)
