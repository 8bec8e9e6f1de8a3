"""Keeps one tenant's requests from crowding out another's."""

import asyncio
import contextlib
import math
import time
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from typing import ParamSpec, Self, TypeVar

from toolbay.access.models import Quota
from toolbay.problems import Code, Problem

MAX_BUFFERED_BYTES = 512 * 1024 * 1024
NO_ROOM = f"This tenant may have {MAX_BUFFERED_BYTES >> 20} MiB of bodies and unread answers under way."

_BURST_S = 2

P = ParamSpec("P")
T = TypeVar("T")


class Throttle:
    """One tenant's share of the service."""

    def __init__(self, quota: Callable[[], Quota]) -> None:
        self.starting = asyncio.Semaphore(4)
        """Held while a sandbox is being made."""
        self.pulling = asyncio.Semaphore(2)
        self.snapshotting = asyncio.Semaphore(2)
        self.reading = asyncio.Lock()
        """Held while a journal is read, so that others wait behind one read at most for the store."""
        self.turns = asyncio.Lock()
        """For `pacing`."""
        self.buffered_bytes = 0
        self._quota = quota
        self._threads = asyncio.Semaphore(2)
        self._open_requests = 0
        self._tokens = math.inf
        self._counted_at = time.monotonic()

    @contextlib.contextmanager
    def request(self) -> Iterator[None]:
        limit = self._quota().open_requests
        if limit is not None and self._open_requests >= limit:
            raise Problem(Code.RATE_LIMITED, f"This tenant may have {limit} requests under way at once.")
        self._spend()
        self._open_requests += 1
        try:
            yield
        finally:
            self._open_requests -= 1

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

    def owe(self, requests: int) -> None:
        """Count more against the rate. It may leave a debt, so that a batch always fits."""
        self._tokens -= requests

    def _spend(self) -> None:
        rate = self._quota().requests_per_s
        if rate is None:
            self._tokens = math.inf
            return
        moment = time.monotonic()
        self._tokens = min(self._tokens + (moment - self._counted_at) * rate, max(rate * _BURST_S, 1))
        self._counted_at = moment
        if self._tokens < 1:
            raise Problem(
                Code.RATE_LIMITED,
                f"This tenant may make {rate:g} requests a second.",
                retry_after_s=math.ceil((1 - self._tokens) / rate),
            )
        self._tokens -= 1

    def buffers(self) -> "Buffers":
        """Those of the request that is being served, or new ones for work that has none."""
        current = request_buffers.get(None)
        return current if current is not None and current.throttle is self else Buffers(self)

    @contextlib.contextmanager
    def buffering(self) -> Iterator[Callable[[int], None]]:
        """Gives a function that accounts for bytes, which stay counted until the block ends."""
        with Buffers(self) as buffers:
            yield buffers.hold


class Buffers:
    """Memory that counts toward a tenant's cap until the last block that has entered this is left."""

    def __init__(self, throttle: Throttle) -> None:
        self.throttle = throttle
        self._bytes = 0
        self._users = 0

    def __enter__(self) -> Self:
        self._users += 1
        return self

    def __exit__(self, *_: object) -> None:
        if self._users == 1:
            self.add(-self._bytes)
        self._users -= 1

    def has_room(self, size: int) -> bool:
        return self.throttle.buffered_bytes + size <= MAX_BUFFERED_BYTES

    def require_room(self, size: int) -> None:
        if not self.has_room(size):
            raise Problem(Code.RATE_LIMITED, NO_ROOM)

    def hold(self, size: int) -> None:
        """Count bytes, or refuse them with a 429."""
        self.require_room(size)
        self.add(size)

    def add(self, size: int) -> None:
        """Count bytes that can't be refused, or with a negative size, let go of some."""
        if self._users:
            self._bytes += size
            self.throttle.buffered_bytes += size


request_buffers: ContextVar[Buffers] = ContextVar("request_buffers")
"""Those of the request that is being served. They last until its answer's last byte has been sent."""
