"""Limits the traffic of one session's previews, and summarises it for the journal."""

import asyncio
import contextlib
from collections import Counter
from collections.abc import AsyncIterator

from toolbay.access.rate_limit import Throttle
from toolbay.backends.agent.tunnel import max_tunnels
from toolbay.core.errors import Code, Problem
from toolbay.schemas.access import Quota
from toolbay.schemas.events import EventType
from toolbay.schemas.previews import PreviewRecord
from toolbay.schemas.sessions import SessionState
from toolbay.schemas.settings.network import PreviewSettings
from toolbay.sessions.session import LiveSession

MAX_WAITING = 1024
MAX_WAIT_S = 10
REPORT_INTERVAL_S = 60


class PreviewLimiter:
    """Limits a session's visitors. Separate from the tenant's throttle, so they can't starve its calls."""

    def __init__(self, settings: PreviewSettings, pids: int) -> None:
        self._rate = settings.requests_per_s
        self._limit = max_tunnels(settings.connections, pids)
        quota = Quota(requests_per_s=self._rate, open_requests=self._limit + MAX_WAITING)
        self._throttle = Throttle(lambda: quota)
        self._connections = asyncio.Semaphore(self._limit)

    @contextlib.asynccontextmanager
    async def slot(self) -> AsyncIterator[None]:
        """Take a connection slot, waiting a while, since a page may ask for hundreds of files at once."""
        with contextlib.ExitStack() as stack:
            try:
                stack.enter_context(self._throttle.request())
                async with asyncio.timeout(MAX_WAIT_S):
                    await self._connections.acquire()
            except (Problem, TimeoutError) as refusal:
                raise Problem(
                    Code.RATE_LIMITED,
                    f"This sandbox's previews take {self._rate:g} requests a second, "
                    f"and {self._limit} connections at once.",
                    retry_after_s=refusal.retry_after_s if isinstance(refusal, Problem) else 1,
                ) from None
            stack.callback(self._connections.release)
            yield


class TrafficCounter:
    """Counts a preview's traffic. Visitors have no key or budget, so they share one event a minute."""

    def __init__(self, record: PreviewRecord) -> None:
        self._record = record
        self._counts: Counter[str] = Counter()
        self._is_reporting = False

    def add(self, session: LiveSession, *, bytes_in: int, bytes_out: int) -> None:
        self._counts.update(requests=1, bytes_in=bytes_in, bytes_out=bytes_out)
        if not self._is_reporting:
            self._is_reporting = True
            session.spawn(self._keep_reporting(session))

    def report(self, session: LiveSession) -> None:
        counts, self._counts = self._counts, Counter()
        if counts and session.record.state is not SessionState.DELETED and not session.journal.is_full:
            data = {"id": self._record.id, "port": self._record.port, **counts}
            session.journal.append(EventType.PREVIEW_VISITED, data)

    async def _keep_reporting(self, session: LiveSession) -> None:
        try:
            while self._counts:
                self.report(session)
                await asyncio.sleep(REPORT_INTERVAL_S)
        finally:
            self._is_reporting = False
            self.report(session)
