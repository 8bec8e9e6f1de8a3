"""Keeps commands from growing files while the sandbox is over its disk limit, by RLIMIT_FSIZE."""

import contextlib
import os
import resource
import threading
from collections.abc import Callable

from toolbay_agent.errors import ToolError
from toolbay_agent.processes.descendants import ProcessTable
from toolbay_agent.processes.run_as import acting_as
from toolbay_agent.session import Session

# A program that gets an error in place of the signal removes its lock files. `git status` would fail on
# saving its index.
PROLOGUE = "builtin ulimit -f 0; builtin trap '' XFSZ; builtin export GIT_OPTIONAL_LOCKS=0\n"
"""What a shell runs first if it starts during a block. The limit is hard, so it is never lifted."""

_MAX_SWEEPS = 16


class WriteBlock:
    """Gives running processes a soft file size limit of 0, and later their own limit back."""

    def __init__(self, session: Session) -> None:
        self.is_on = False
        self.times_on = 0
        self.review: Callable[[], None] = lambda: None
        """Turns the block on or off, as the files now require. The disk guard sets this."""
        self._session = session
        self._lock = threading.Lock()
        self._soft_limits: dict[int, int] = {}

    def switch(self, is_on: bool) -> None:
        with self._lock:
            if is_on == self.is_on:
                return
            self.is_on = is_on
            self.times_on += is_on
            # A process may fork between the listing and its own turn.
            done: set[int] = set()
            for _ in range(_MAX_SWEEPS):
                if not (fresh := ProcessTable().descendants(os.getpid()) - done):
                    break
                done |= fresh
                for pid in fresh:
                    self._apply(pid)
            if not is_on:
                self._soft_limits.clear()

    def cover(self, pid: int) -> None:
        """Extend the block, if it is on, to a process that has just started."""
        with self._lock:
            if self.is_on:
                self._apply(pid)

    def _apply(self, pid: int) -> None:
        with contextlib.suppress(OSError, ValueError, ToolError):
            try:
                self._set_limit(pid)
            except PermissionError:
                # Without CAP_SYS_RESOURCE even root may change only the limits of its own user.
                owner = os.stat(f"/proc/{pid}")
                with acting_as(f"{owner.st_uid}:{owner.st_gid}", self._session):
                    self._set_limit(pid)

    def _set_limit(self, pid: int) -> None:
        soft, hard = resource.prlimit(pid, resource.RLIMIT_FSIZE)
        if self.is_on:
            self._soft_limits.setdefault(pid, soft or hard)
            resource.prlimit(pid, resource.RLIMIT_FSIZE, (0, hard))
        elif soft == 0:
            resource.prlimit(pid, resource.RLIMIT_FSIZE, (self._soft_limits.get(pid, hard), hard))
