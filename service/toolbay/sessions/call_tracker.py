"""Tracks one session's calls: those that are running, and those with no result in the journal yet."""

import asyncio
import contextlib
from collections.abc import Coroutine
from typing import Any, TypeVar

from toolbay.core.errors import Problem
from toolbay.core.tasks import Tasks
from toolbay.core.types import now
from toolbay.schemas.events import EventType
from toolbay.schemas.records import SessionRecord

T = TypeVar("T")


class _Activity:
    def __init__(self, record: SessionRecord) -> None:
        self._record = record
        self.count = 0

    def __enter__(self) -> None:
        self.count += 1

    def __exit__(self, *_: object) -> None:
        self.count -= 1
        self._record.active_at = now()


class CallTracker:
    def __init__(self, record: SessionRecord, tasks: Tasks) -> None:
        self._record = record
        self._tasks = tasks
        self._activity = _Activity(record)
        self.running: dict[str, asyncio.Task[Any]] = {}
        self._unfinished = set(record.open_calls.split())
        """Stored in the record with each event, so that a restart needs no search for them."""
        self.abandoned = set(self._unfinished)
        """The unfinished calls that nothing in this process is going to finish."""

    @property
    def is_busy(self) -> bool:
        return bool(self._activity.count or self.running)

    def activity(self) -> contextlib.AbstractContextManager[None]:
        """Keep the session from being idle while the block lasts."""
        return self._activity

    def track(self, call_id: str, work: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
        """Run the part of a call that continues even if its caller leaves."""
        task = self.running[call_id] = self._tasks.spawn(work, expected=Problem)

        def on_done(_: object) -> None:
            if self.running.get(call_id) is task:
                del self.running[call_id]
                if call_id in self._unfinished:
                    self.abandoned.add(call_id)

        task.add_done_callback(on_done)
        return task

    async def wait_for(self, call_id: str) -> None:
        if task := self.running.get(call_id):
            await asyncio.shield(task)

    def note(self, kind: EventType, call_id: str) -> None:
        """Update the unfinished calls for an event that is about to be journalled."""
        if kind is EventType.CALL_STARTED:
            self._unfinished.add(call_id)
            self.abandoned.discard(call_id)
            self._record.open_calls = " ".join(self._unfinished)
        elif kind is EventType.CALL_FINISHED:
            self.forget(call_id)

    def forget(self, call_id: str) -> None:
        self._unfinished.discard(call_id)
        self.abandoned.discard(call_id)
        self._record.open_calls = " ".join(self._unfinished)
