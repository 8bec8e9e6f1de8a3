"""Background upkeep: enforces deadlines, and reconciles the records with the back end."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from datetime import datetime, timedelta

from toolbay.access.idempotency import Idempotency
from toolbay.backends.agent.channel import ChannelClosed
from toolbay.backends.agent.link import ask
from toolbay.backends.base import SandboxState
from toolbay.backends.errors import BackendError, SandboxGone
from toolbay.core.errors import Problem
from toolbay.core.types import now
from toolbay.schemas.sandboxes import SandboxId
from toolbay.schemas.sessions import SessionState, SessionUpdate
from toolbay.sessions.deps import SessionDeps
from toolbay.sessions.manager import Sessions, retention_end
from toolbay.sessions.orphans import Orphans
from toolbay.sessions.session import LiveSession
from toolbay.store.database import Database
from toolbay.store.journal_reader import purge_journals
from toolbay_agent.raw import control

logger = logging.getLogger(__name__)

_TICK_S = 0.25
_SHARE = 0.005
"""The most of the time that looking for deadlines may take. With many sessions a tick is longer."""
_RETRY_S = 2.0
_JOBS_AT_ONCE = 8
_RESTART_WINDOW = timedelta(minutes=1)
"""A deadline that passed no longer than this before the start was missed by a mere restart."""
_GRACE_S = 24 * 3600


@dataclass(eq=False)
class Sweeper:
    """Runs the upkeep jobs. One that finds the back end or the store unreachable is a no-op, and retried."""

    _deps: SessionDeps
    _sessions: Sessions
    _orphans: Orphans
    _idempotency: Idempotency
    _database: Database
    _started_at: datetime = field(default_factory=now)
    _running: set[str] = field(default_factory=set)
    _slots: asyncio.Semaphore = field(default_factory=lambda: asyncio.Semaphore(_JOBS_AT_ONCE))

    async def run(self) -> None:
        next_sweep = 0.0
        while True:
            if time.monotonic() >= next_sweep:
                next_sweep = time.monotonic() + self._deps.settings.lifetimes.sweep_interval_s
                self._start("sweep", self._sweep)
            at, began = now(), time.thread_time()
            for session in self._sessions.owned():
                if self._reason_to_delete(session, at):
                    self._start(f"delete {session.id}", self._delete, session)
                elif _is_idle(session, at):
                    self._start(f"stop {session.id}", self._stop_if_idle, session)
            await asyncio.sleep(max(_TICK_S, (time.thread_time() - began) / _SHARE))

    def _start(self, name: str, job: Callable[..., Awaitable[None]], *arguments: object) -> None:
        async def attempt() -> None:
            try:
                async with self._slots:
                    await job(*arguments)
            except (BackendError, ChannelClosed, Problem) as error:
                logger.warning("A chore is put off", extra={"chore": name, "cause": str(error)})
                await asyncio.sleep(_RETRY_S)
            finally:
                self._running.discard(name)

        if name not in self._running:
            self._running.add(name)
            self._deps.tasks.spawn(attempt())

    def _reason_to_delete(self, session: LiveSession, at: datetime) -> str | None:
        record = session.record
        if record.state in (SessionState.CREATING, SessionState.DELETED):
            return None
        if record.expires_at is not None and record.expires_at <= at:
            return "It reached the end of its lifetime."
        end = retention_end(record, self._deps.settings.lifetimes)
        if end is not None and end <= at and not session.calls.is_busy:
            retention_s = self._deps.settings.lifetimes.retention(record.spec.stopped_retention_s)
            return f"It was {record.state} for {retention_s:g} s."
        return None

    async def _delete(self, session: LiveSession) -> None:
        await self._deps.backend.check()
        # Asked again, with no await before the deletion, in case a renewal came meanwhile.
        if not (reason := self._reason_to_delete(session, now())):
            return
        if self._deserves_grace(session):
            await self._grant_grace(session)
        else:
            await self._sessions.delete(session, reason, None)

    def _deserves_grace(self, session: LiveSession) -> bool:
        """Whether the deadline passed long before this start. Nobody could renew the session then, or the
        database is a restored backup that lacks the renewal."""
        record = session.record
        latest_end = self._deps.settings.lifetimes.end(record.created_at, None)
        if record.state is SessionState.LOST or (latest_end and latest_end <= now()):
            return False
        return self._reason_to_delete(session, self._started_at - _RESTART_WINDOW) is not None

    async def _grant_grace(self, session: LiveSession) -> None:
        """Extend a missed deadline. Any update also restarts the retention period."""
        has_expired = session.record.expires_at is not None and session.record.expires_at <= now()
        update = SessionUpdate(max_lifetime_s=_GRACE_S if has_expired else None)
        await self._sessions.update(session, update, None)
        logger.warning("A deadline passed before this start, and is put off", extra={"session": session.id})
        if has_expired:
            await session.stop("The sandbox was stopped at the end of its lifetime.", None)

    async def _stop_if_idle(self, session: LiveSession) -> None:
        if not _is_idle(session, now()):
            return
        record, patience_s = session.record, self._deps.settings.agent_patience_s
        try:
            activity = await ask(
                await session.link.channel(), control.ACTIVITY, control.NoArguments(), patience_s
            )
            if activity.idle_ms is not None:
                record.active_at = max(record.active_at, now() - timedelta(milliseconds=activity.idle_ms))
        except (ChannelClosed, SandboxGone):
            # No answer is not an answer of "idle", unless nothing can be running at all.
            if (await self._deps.backend.list_sandboxes()).get(record.sandbox) is SandboxState.RUNNING:
                raise
        reason = f"The sandbox was stopped after {session.record.spec.idle_timeout_s:g} s with no activity."
        await session.stop(reason, None, unless=lambda: not _is_idle(session, now()))

    async def _sweep(self) -> None:
        settings = self._deps.settings
        await self._idempotency.forget_older_than(self._deps.settings.lifetimes.idempotency_retention_s)
        deleted_before = now() - timedelta(seconds=settings.journal.retention_s)
        survey = await self._orphans.survey()
        found = survey.sandboxes
        for name in survey.disposable:
            self._start(f"remove {name}", self._orphans.discard, name, survey)
        for name in survey.unconfirmed:
            self._start(f"confirm {name}", self._deps.backend.confirm, name)
        if any(found.get(SandboxId(name)) is SandboxState.RUNNING for name in survey.orphans):
            self._start("stop orphans", self._orphans.stop_running)
        for session in self._sessions.owned():
            if session.record.state in (SessionState.STOPPED, SessionState.LOST):
                self._deps.recover(session.id, None)
            state = found.get(session.record.sandbox)
            if _is_inconsistent(session, state):
                self._start(f"mend {session.id}", self._reconcile, session)
        await purge_journals(self._database, deleted_before, found)
        await self._deps.backend.prune()

    async def _reconcile(self, session: LiveSession) -> None:
        """Reconcile a session with its sandbox. The survey may be stale, so ask the back end again."""
        try:
            if session.record.state is SessionState.RUNNING:
                await session.link.channel()
                return
            async with session.lock:
                session.require_owned()
                if session.record.state in (SessionState.STOPPED, SessionState.LOST):
                    await self._deps.backend.stop(session.record.sandbox)
                if session.record.state is SessionState.LOST:
                    reason = "The sandbox was out of reach for a time."
                    await session.journal.save(
                        session.enter(SessionState.STOPPED, reason), {"reason": reason}, None
                    )
        except SandboxGone:
            await session.mark_lost()


def _is_idle(session: LiveSession, at: datetime) -> bool:
    record = session.record
    if record.state is not SessionState.RUNNING or session.calls.is_busy:
        return False
    return record.active_at + timedelta(seconds=record.spec.idle_timeout_s) <= at


def _is_inconsistent(session: LiveSession, found: SandboxState | None) -> bool:
    match session.record.state:
        case SessionState.RUNNING:
            return session.link.ready is None
        case SessionState.STOPPED:
            return found is not SandboxState.STOPPED
        case SessionState.LOST:
            return found is not None
        case _:
            return False
