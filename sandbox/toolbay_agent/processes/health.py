"""Restores the agent's resource limits. A command runs as the same user, so it can change them."""

import os
import resource
import threading
from typing import NoReturn

_GUARDED_LIMITS = (
    *(resource.RLIMIT_NOFILE, resource.RLIMIT_AS, resource.RLIMIT_DATA, resource.RLIMIT_STACK),
    *(resource.RLIMIT_FSIZE, resource.RLIMIT_CPU, resource.RLIMIT_NPROC),
)
_EXIT_UNHEALTHY = 70


class Health:
    """Remembers the resource limits that the agent has when this is made."""

    def __init__(self) -> None:
        self._limits = {kind: resource.getrlimit(kind) for kind in _GUARDED_LIMITS}
        self._lock = threading.Lock()

    def limit_file_size(self, max_bytes: int) -> None:
        """Limit file size for the agent and its children. It ignores SIGXFSZ, so its own writes only fail."""
        with self._lock:
            hard = self._limits[resource.RLIMIT_FSIZE][1]
            size = max_bytes if hard == resource.RLIM_INFINITY else min(max_bytes, hard)
            self._limits[resource.RLIMIT_FSIZE] = size, size
        self.restore()

    def restore(self) -> None:
        """Put the limits back. A hard one can't be raised again, and then the agent exits."""
        try:
            with self._lock:
                for kind, limits in self._limits.items():
                    if resource.getrlimit(kind) != limits:
                        resource.setrlimit(kind, limits)
        except (OSError, ValueError, MemoryError):
            exit_agent()


def exit_agent() -> NoReturn:
    """End the sandbox, which the service then restarts. Needs no memory and no descriptor."""
    os._exit(_EXIT_UNHEALTHY)
