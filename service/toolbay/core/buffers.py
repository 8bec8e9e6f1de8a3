"""Counts the memory of bodies and unread answers against a tenant's cap."""

import asyncio
from collections.abc import Callable
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import ParamSpec, Self, TypeVar

from toolbay.core.errors import Code, Problem

MAX_BUFFERED_BYTES = 512 * 1024 * 1024

NO_ROOM = f"This tenant may have {MAX_BUFFERED_BYTES >> 20} MiB of bodies and unread answers under way."


P = ParamSpec("P")
T = TypeVar("T")


@dataclass
class BufferAccount:
    """What all requests of one tenant use: memory, the journal's reader and worker threads."""

    buffered_bytes: int = 0
    reading: asyncio.Lock = field(default_factory=asyncio.Lock)
    """Held while a journal is read, so that others wait behind one read at most for the store."""
    _threads: asyncio.Semaphore = field(default_factory=lambda: asyncio.Semaphore(2))

    async def on_thread(self, work: Callable[P, T], *args: P.args, **kwargs: P.kwargs) -> T:
        """Run slow work in the tenant's share of the worker threads.

        A thread can't be cancelled, so it keeps its share until it is done, even if its caller has left.
        """

        def release(done: asyncio.Task[T]) -> None:
            self._threads.release()
            if not done.cancelled():
                done.exception()  # Or asyncio would log one that nobody waits for.

        await self._threads.acquire()
        running = asyncio.create_task(asyncio.to_thread(work, *args, **kwargs))
        running.add_done_callback(release)
        return await asyncio.shield(running)


class Buffers:
    """Memory that counts toward a tenant's cap until the last block that has entered this is left."""

    def __init__(self, account: BufferAccount) -> None:
        self.account = account
        self._bytes = 0
        self._users = 0

    def __enter__(self) -> Self:
        self._users += 1
        return self

    def __exit__(self, *_: object) -> None:
        self._users -= 1
        if not self._users:
            self.account.buffered_bytes -= self._bytes
            self._bytes = 0

    def has_room(self, size: int) -> bool:
        return self.account.buffered_bytes + size <= MAX_BUFFERED_BYTES

    def require_room(self, size: int) -> None:
        if not self.has_room(size):
            raise Problem(Code.RATE_LIMITED, NO_ROOM)

    def hold(self, size: int) -> None:
        """Count bytes, or refuse them with a 429."""
        self.require_room(size)
        self.add(size)

    def add(self, size: int) -> None:
        """Count bytes that can't be refused, or with a negative size, release some."""
        if self._users:
            self._bytes += size
            self.account.buffered_bytes += size


request_buffers: ContextVar[Buffers] = ContextVar("request_buffers")
"""The current request's buffers. They last until its answer's last byte has been sent."""
