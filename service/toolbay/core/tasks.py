"""Work that belongs to the service rather than to a request."""

import asyncio
import logging
from collections.abc import Coroutine
from typing import Any, TypeVar

logger = logging.getLogger(__name__)

T = TypeVar("T")

_CANCEL_AGAIN_S = 5


class Tasks:
    """Keeps tasks alive, logs their bugs, and ends them when the service does."""

    def __init__(self) -> None:
        self._running: set[asyncio.Task[Any]] = set()

    def spawn(
        self, work: Coroutine[Any, Any, T], expected: type[Exception] | tuple[type[Exception], ...] = ()
    ) -> asyncio.Task[T]:
        """Start a task, and log its exception unless it is `expected`, which is left to any awaiter."""

        def finished(task: asyncio.Task[T]) -> None:
            self._running.discard(task)
            if not task.cancelled() and (error := task.exception()) and not isinstance(error, expected):
                logger.error("A task failed", exc_info=error)

        task = asyncio.create_task(work)
        self._running.add(task)
        task.add_done_callback(finished)
        return task

    async def close(self) -> None:
        while self._running:
            for task in self._running:
                task.cancel()
            # A library can swallow a cancellation that comes just as its own wait ends.
            await asyncio.wait(self._running, timeout=_CANCEL_AGAIN_S)


async def first_of(*works: Coroutine[Any, Any, None]) -> None:
    """Run until one of them ends, and end as it did."""
    tasks = [asyncio.create_task(work) for work in works]
    try:
        done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
    next(task for task in tasks if task in done).result()
