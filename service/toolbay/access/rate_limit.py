"""Keeps one tenant's requests from crowding out another's."""

import asyncio
import contextlib
import math
import time
from collections.abc import Callable, Iterator

from toolbay.core.buffers import BufferAccount, Buffers, request_buffers
from toolbay.core.errors import Code, Problem
from toolbay.schemas.access import Quota

_BURST_S = 2


class _OpenRequests:
    count = 0

    def __enter__(self) -> None:
        self.count += 1

    def __exit__(self, *_: object) -> None:
        self.count -= 1


class Throttle(BufferAccount):
    """One tenant's share of the service."""

    def __init__(self, quota: Callable[[], Quota]) -> None:
        super().__init__()
        self.starting = asyncio.Semaphore(4)
        """Held while a sandbox is being made."""
        self.pulling = asyncio.Semaphore(2)
        self.snapshotting = asyncio.Semaphore(2)
        self.turns = asyncio.Lock()
        """For `pacing`."""
        self.judges_inline_from = 0.0
        """When its rules may next be applied on the event loop."""
        self._quota = quota
        self._open_requests = _OpenRequests()
        self._tokens = math.inf
        self._counted_at = time.monotonic()

    def request(self) -> contextlib.AbstractContextManager[None]:
        """Admit a request, or raise a Problem. It is open during the block."""
        quota = self._quota()
        if (limit := quota.open_requests) is not None and self._open_requests.count >= limit:
            raise Problem(Code.RATE_LIMITED, f"This tenant may have {limit} requests under way at once.")
        self._spend(quota.requests_per_s)
        return self._open_requests

    def charge(self, requests: int) -> None:
        """Count more against the rate. It may leave a debt, so that a batch always fits."""
        self._tokens -= requests

    def _spend(self, rate: float | None) -> None:
        if rate is None:
            self._tokens = math.inf
            return
        now = time.monotonic()
        self._tokens = min(self._tokens + (now - self._counted_at) * rate, max(rate * _BURST_S, 1))
        self._counted_at = now
        if self._tokens < 1:
            raise Problem(
                Code.RATE_LIMITED,
                f"This tenant may make {rate:g} requests a second.",
                retry_after_s=math.ceil((1 - self._tokens) / rate),
            )
        self._tokens -= 1

    def buffers(self) -> "Buffers":
        """Return the current request's buffers, or new ones for work that has none."""
        current = request_buffers.get(None)
        return current if current is not None and current.account is self else Buffers(self)

    @contextlib.contextmanager
    def buffering(self) -> Iterator[Callable[[int], None]]:
        """Yield a function that accounts for bytes, which stay counted until the block ends."""
        with Buffers(self) as buffers:
            yield buffers.hold
