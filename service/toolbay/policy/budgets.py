"""How many calls, and how much command time, a session or a token may use."""

import asyncio
import time
from collections.abc import Callable, Iterator
from typing import Annotated

from pydantic import Field

from toolbay.core.types import Input

_WARN_AT = 0.8

Amount = Annotated[int, Field(ge=0, le=2**53)]


class Budget(Input):
    """Null is no limit. Results carry a warning from 80% on."""

    calls: Amount | None = None
    """Tool calls and raw operations that run."""
    command_ms: Amount | None = None
    """The time that commands run, added up."""

    def within(self, ceiling: "Budget") -> "Budget":
        """Take the lower of each limit."""
        both = {name: (getattr(self, name), limit) for name, limit in ceiling}
        return Budget(
            **{name: min((n for n in pair if n is not None), default=None) for name, pair in both.items()}
        )


class Meter:
    """Counts use against a budget. Commands that run side by side drain it together, and stop together."""

    def __init__(self, owner: str, budget: Budget, calls: int, command_ms: int) -> None:
        self._set_budget(budget)
        self.calls = calls
        self._owner = owner
        self._accrued_ms = float(command_ms)
        self._accrued_at = time.monotonic()
        self._running: set[Callable[[str], None]] = set()
        self._timer: asyncio.TimerHandle | None = None

    @property
    def command_ms(self) -> int:
        if self._running:
            self._accrue()
        return round(self._accrued_ms)

    def refusal(self, *, is_command: bool) -> str | None:
        """Say why one more call can't run, or return None."""
        if self.budget.calls is not None and self.calls >= self.budget.calls:
            return f"This {self._owner}'s budget of {self.budget.calls} calls is used up."
        if is_command and self.budget.command_ms is not None and self.command_ms >= self.budget.command_ms:
            return self._out_of_time()
        return None

    def warnings(self) -> Iterator[str]:
        calls, command_ms = self.budget.calls, self.budget.command_ms
        if calls and self.calls >= int(calls * _WARN_AT):
            yield f"This {self._owner} has used {self.calls} of its {calls} calls. Finish up."
        if command_ms and self.command_ms >= command_ms * _WARN_AT:
            used_s = min(self.command_ms, command_ms) / 1000
            yield f"This {self._owner} has used {used_s:.1f} of its {command_ms / 1000:g} s of command time."

    def change(self, budget: Budget) -> None:
        self._set_budget(budget)
        self._schedule_stop()

    def _set_budget(self, budget: Budget) -> None:
        self.budget = budget
        self.is_limited = budget.calls is not None or budget.command_ms is not None

    def begin_timing(self, stop: Callable[[str], None]) -> None:
        """Count command time until `end_timing`. `stop` is told why, if the budget runs out meanwhile."""
        self._accrue()
        self._running.add(stop)
        self._schedule_stop()

    def end_timing(self, stop: Callable[[str], None]) -> None:
        self._accrue()
        self._running.discard(stop)
        self._schedule_stop()

    def _accrue(self) -> None:
        now = time.monotonic()
        self._accrued_ms += (now - self._accrued_at) * 1000 * len(self._running)
        self._accrued_at = now

    def _schedule_stop(self) -> None:
        if self._timer is not None:
            self._timer.cancel()
        if self._running and self.budget.command_ms is not None:
            left_s = max(self.budget.command_ms - self.command_ms + 1, 0) / 1000
            self._timer = asyncio.get_running_loop().call_later(left_s / len(self._running), self._stop_all)

    def _stop_all(self) -> None:
        self._accrue()
        # A timer may fire a moment early.
        self._accrued_ms = max(self._accrued_ms, self.budget.command_ms or 0)
        for stop in list(self._running):
            stop(self._out_of_time())

    def _out_of_time(self) -> str:
        budget_s = (self.budget.command_ms or 0) / 1000
        return f"This {self._owner}'s budget of {budget_s:g} s of command time is used up."
