"""The time that one judgement may take, and what is raised when a call can't be judged."""

import time
from contextvars import ContextVar

is_hurried = ContextVar("is_hurried", default=False)
"""Set for a judgement on the event loop."""


class CannotJudge(Exception):
    """The call is too large, too deep or too slow to judge. The message completes "because …"."""


def refuse_if_hurried() -> None:
    """Call this before a step that no deadline can interrupt, such as compiling a pattern."""
    if is_hurried.get():
        raise CannotJudge("it needs a thread")


class Deadline:
    def __init__(self, limit_s: float) -> None:
        self._limit_s = limit_s
        self._end = time.monotonic() + limit_s

    @property
    def passed(self) -> bool:
        return time.monotonic() >= self._end

    def check(self) -> float:
        """Return the seconds that are left. Raises CannotJudge if there are none."""
        left_s = self._end - time.monotonic()
        if left_s <= 0:
            raise self.overrun()
        return left_s

    def overrun(self) -> CannotJudge:
        return CannotJudge(f"matching it against the rules took more than {self._limit_s:g} s")
