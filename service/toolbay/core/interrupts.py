"""Interrupts and timeouts for the path of every call, where `asyncio.timeout` costs a loop timer each."""

import asyncio
import math
import time
from collections.abc import Callable
from typing import Any, Self

_RESOLUTION_S = 0.01


class Interrupt:
    """A block of the current task that others can end with an error of their choice."""

    _task: asyncio.Task[Any] | None = None
    _error: BaseException | None = None
    _has_cancelled = False

    def __enter__(self) -> Self:
        task = self._task = asyncio.current_task()
        assert task is not None
        self._earlier_cancels = task.cancelling()
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        task, error, self._task, self._error = self._task, self._error, None, None
        if self._has_cancelled and task and error:
            is_only_cause = task.uncancel() <= self._earlier_cancels
            if is_only_cause and kind is asyncio.CancelledError:
                try:
                    raise error from None
                finally:
                    # Or a cycle through this frame would keep the block's data until a full collection.
                    del error, task

    def fire(self, error: BaseException) -> None:
        """Cancel the block, which then raises `error`. Does nothing after the block, or a second time."""
        if self._task is not None and self._error is None:
            self._error = error
            # From the loop, when the task is sure to be waiting inside the block, or to have left it.
            self._task.get_loop().call_soon(self._cancel)

    def _cancel(self) -> None:
        if self._task is not None:
            self._has_cancelled = True
            self._task.cancel()


class Alarms:
    """Timers that are nearly always cleared before they ring. They share one timer of the loop."""

    def __init__(self) -> None:
        self._due: dict[Callable[[], None], float] = {}
        self._timer: asyncio.TimerHandle | None = None
        self._timer_at = math.inf

    def set(self, delay_s: float, ring: Callable[[], None]) -> None:
        due = self._due[ring] = time.monotonic() + delay_s
        if due < self._timer_at - _RESOLUTION_S:
            self._wake_at(due)

    def clear(self, ring: Callable[[], None]) -> None:
        self._due.pop(ring, None)

    def _wake_at(self, moment: float) -> None:
        if self._timer is not None:
            self._timer.cancel()
        self._timer = asyncio.get_running_loop().call_later(moment - time.monotonic(), self._ring)
        self._timer_at = moment

    def _ring(self) -> None:
        now = time.monotonic()
        self._timer, self._timer_at = None, math.inf
        rings = [ring for ring, due in self._due.items() if due <= now]
        for ring in rings:
            del self._due[ring]
        if self._due:
            self._wake_at(max(min(self._due.values()), now + _RESOLUTION_S))
        for ring in rings:
            ring()


class Timeout(Interrupt):
    """A block that raises TimeoutError if it lasts too long."""

    def __init__(self, alarms: Alarms, limit_s: float) -> None:
        self._alarms = alarms
        self._limit_s = limit_s

    def __enter__(self) -> Self:
        self._alarms.set(self._limit_s, self._expire)
        return super().__enter__()

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        self._alarms.clear(self._expire)
        super().__exit__(kind)

    def _expire(self) -> None:
        self.fire(TimeoutError())
