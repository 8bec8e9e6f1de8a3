"""The worktrees that a session has entered."""

import contextlib
import threading
from collections.abc import Iterator
from typing import NamedTuple

from toolbay_agent.call import Call
from toolbay_agent.session import Session

_LOCK_POLL_S = 0.1
_MAX_LEFT = 1000


class Entered(NamedTuple):
    path: str
    branch: str
    base: str
    """The commit that the branch started at."""
    git_dir: str
    common_dir: str
    previous_cwd: str
    previous_git_dir: str


class WorktreeStack:
    """The session's stack of entered worktrees. It outlives the agent."""

    def __init__(self, session: Session) -> None:
        self._session = session
        self._record = session.record("worktrees")
        self._left = session.record("left-worktrees", _MAX_LEFT)
        self._lock = threading.Lock()

    @contextlib.contextmanager
    def locked(self, call: Call) -> Iterator[None]:
        """Admit one call at a time, since each depends on where the last one left the session."""
        while not self._lock.acquire(timeout=_LOCK_POLL_S):
            call.check()
        try:
            yield
        finally:
            self._lock.release()

    @property
    def entries(self) -> list[Entered]:
        """The entered worktrees, the outermost first."""
        return [Entered(**fields) for fields in self._record.get("stack") or []]

    @property
    def left(self) -> list[Entered]:
        """Worktrees that the session made and left in place, latest first. A command may have removed any."""
        return [Entered(**fields) for _, fields in reversed(self._left.items())]

    def push(self, entered: Entered) -> None:
        self._left.set(entered.path, None)
        self._save([*self.entries, entered], entered.path)

    def pop(self, cwd: str, *, stays: bool) -> None:
        *outer, last = self.entries
        if stays:
            self._left.set(last.path, last._asdict())
        self._save(outer, cwd)

    def _save(self, entries: list[Entered], cwd: str) -> None:
        self._record.set("stack", [each._asdict() for each in entries])
        self._session.added_roots = [each.path for each in entries]
        self._session.cwd = cwd
