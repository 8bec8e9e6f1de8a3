"""Refuses a change that the sandbox has no memory for, since the kernel would end the whole sandbox."""

import threading
from typing import Self

from toolbay_agent.errors import ErrorCode, ToolError
from toolbay_agent.policy import MIB
from toolbay_agent.session import Session

_UNCHECKED_BYTES = 4 * MIB
_SPARE_BYTES = 8 * MIB


def _new_lock(_: Session) -> threading.Lock:
    return threading.Lock()


class Headroom:
    """One call's use of memory. Calls that need much take turns, so that two don't count on the same."""

    def __init__(self, session: Session) -> None:
        self._session = session
        self._unchecked_bytes = 0
        self._has_turn = False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._has_turn:
            self._session.part(_new_lock).release()

    def require(self, size_bytes: int, shown: str) -> None:
        """Raise `too_large` unless that much more can be allocated. Take any file's lock first."""
        self._unchecked_bytes += size_bytes
        if self._unchecked_bytes < _UNCHECKED_BYTES or not (limit_mb := self._session.setup.memory_mb):
            return
        from toolbay_agent.processes import usage

        self._unchecked_bytes = 0
        self._has_turn = self._has_turn or self._session.part(_new_lock).acquire()
        # Each counts too much: the cgroup cached files, and the processes their shared pages.
        used = min(each.memory_bytes for each in (usage.of_cgroup(), usage.of_processes()) if each)
        if (needed := size_bytes + _SPARE_BYTES) > (free := max(limit_mb * MIB - used, 0)):
            raise ToolError(
                ErrorCode.TOO_LARGE,
                f"Changing {shown} this way needs {needed // MIB} MiB more memory, and the sandbox has "
                f"{free // MIB} MiB free. Change less at once, or use a stream editor such as sed in bash.",
            )
