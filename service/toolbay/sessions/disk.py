"""Holds sessions to `disk_mb`, and the host to a floor of free space, by measuring from outside."""

import asyncio
import contextlib
import logging
import math
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from datetime import datetime

from toolbay.backends.base import Backend, BackendError, Capability
from toolbay.core.errors import Code, Problem
from toolbay.core.tasks import Tasks
from toolbay.core.types import now
from toolbay.schemas.access import Quota
from toolbay.schemas.records import SessionRecord
from toolbay.schemas.sessions import Limits, SessionState
from toolbay.schemas.settings.sessions import Capacity, DiskSettings
from toolbay.sessions.admission import Admission
from toolbay.sessions.session import LiveSession
from toolbay_agent.definition import A, D, Operation
from toolbay_agent.policy import MIB, OUTPUT_SHARES_IN_DISK
from toolbay_agent.raw import control

logger = logging.getLogger(__name__)

SLACK_MB = 8
"""What a session that has no room left may still write, so that it can look around and delete."""

_RETRY_AFTER_S = 30
_REPORT_WAIT_S = 15
_LOOK_S = 2.0
_HOST_IS_FULL = "The sandbox was stopped because the host is almost out of disk space, and it {}."
_ADVICE = f"Delete files that you don't need. If it grows by more than {SLACK_MB} MiB, it is stopped again."


@dataclass(frozen=True)
class DiskUse:
    size_bytes: int
    measured_at: datetime


@dataclass(kw_only=True)
class _Account:
    """What is known of one session's files."""

    consumed_bytes: int
    """The watchdog's count when the last measurement began."""
    use: DiskUse | None = None
    was_writing: bool = True
    """Whether a call or a command was running when the last measurement began."""
    tried_at: float = field(default_factory=time.monotonic)
    pardoned_bytes: float = 0
    """After a stop, the size up to which it is not stopped again."""
    ceiling_bytes: float = math.inf
    """While the host is below its floor, the size past which it counts as growing."""
    wanted: asyncio.Event | None = None
    """Somebody waits for the next measurement."""


class DiskWatchdog:
    """Measuring a session is dear, and reading the host's free space is cheap. No session has grown by more
    than the host has lost, so one is measured only once that loss could have taken it past its limit.
    """

    def __init__(
        self, settings: DiskSettings, backend: Backend, sessions: Mapping[str, LiveSession], tasks: Tasks
    ) -> None:
        self._settings = settings
        self._backend = backend
        self._sessions = sessions
        self._tasks = tasks
        self._accounts: dict[str, _Account] = {}
        self._under_way: set[str] = set()
        self._free_bytes: int | None = None
        self._consumed_bytes = 0
        """The sum of every fall in free space."""
        self._alarm_bytes = 0
        """Below the floor, the free space at which there is no more time to find out who is writing."""
        self._is_blind = False

    @property
    def is_below_floor(self) -> bool:
        return self._free_bytes is not None and self._free_bytes < self._settings.min_free_mb * MIB

    async def start(self) -> None:
        await self._read_free_space()
        self._tasks.spawn(self._run())

    async def use_of(self, session: LiveSession, *, anew: bool = True) -> DiskUse | None:
        """Measures anew if the files could have changed. If that takes long, gives the last measurement."""
        account = self._account(session)
        if not anew:
            return account.use
        if _could_have_written(session, account) and (account.use is None or self._has_rested(account)):
            wanted = account.wanted = account.wanted or asyncio.Event()
            self._start_measurements()
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(_REPORT_WAIT_S):
                    await wanted.wait()
        return account.use

    async def _run(self) -> None:
        while True:
            for gone in self._accounts.keys() - self._sessions.keys():
                del self._accounts[gone]
            self._start_measurements()
            await asyncio.sleep(self._settings.interval_s)
            await self._read_free_space()

    async def _read_free_space(self) -> None:
        try:
            free = await self._backend.free_bytes()
        except BackendError as error:
            if not self._is_blind:
                logger.warning("Can't read the host's free space", extra={"cause": str(error)})
            self._is_blind = True
            return
        self._is_blind = False
        # Accounts are opened first, so that a new session answers for the fall since its creation.
        accounts = [(session, self._account(session)) for session in self._sessions.values()]
        was_below = self.is_below_floor
        self._consumed_bytes += max((self._free_bytes or 0) - free, 0)
        self._free_bytes = free
        if self.is_below_floor != was_below:
            side = "below" if self.is_below_floor else "above"
            logger.warning(f"The host's free space is {side} its floor", extra={"free_mb": free // MIB})
            self._alarm_bytes = 0 if was_below else free // 2
            for _, account in accounts:
                account.ceiling_bytes = math.inf
        elif free < self._alarm_bytes:
            self._alarm_bytes = free // 2
            for session, account in accounts:
                if session.record.state is SessionState.RUNNING and _could_have_written(session, account):
                    reason = f"{_HOST_IS_FULL.format('may have been writing')} {_ADVICE}"
                    self._tasks.spawn(session.stop(reason, None), expected=Problem)

    def _account(self, session: LiveSession) -> _Account:
        if session.id not in self._accounts:
            self._accounts[session.id] = _Account(consumed_bytes=self._consumed_bytes)
        return self._accounts[session.id]

    def _has_rested(self, account: _Account) -> bool:
        return time.monotonic() - account.tried_at >= self._settings.interval_s

    def _start_measurements(self) -> None:
        due = [
            (rank, self._account(session).tried_at, session.id)
            for session in self._sessions.values()
            if session.id not in self._under_way and (rank := self._rank(session)) is not None
        ]
        for _, _, id_ in sorted(due)[: self._settings.measurements_at_once - len(self._under_way)]:
            self._under_way.add(id_)
            self._tasks.spawn(self._examine(self._sessions[id_], self._accounts[id_]))

    def _rank(self, session: LiveSession) -> int | None:
        """Lower goes first. None if the session needs no measuring now."""
        account = self._account(session)
        is_running = session.record.state is SessionState.RUNNING
        may_grow = is_running and self._has_rested(account) and _could_have_written(session, account)
        known_bytes = account.use.size_bytes if account.use else 0
        at_most_bytes = known_bytes + self._consumed_bytes - account.consumed_bytes
        if may_grow and (self.is_below_floor or at_most_bytes > self._limit_bytes(session)):
            return 0
        if account.wanted:
            return 1
        # What one session frees can hide what another writes.
        if may_grow and time.monotonic() - account.tried_at >= self._settings.rescan_interval_s:
            return 2
        return None

    def _limit_bytes(self, session: LiveSession) -> float:
        is_limited = Capability.LIMITS in self._backend.capabilities
        return session.record.spec.limits.disk_mb * MIB if is_limited else math.inf

    async def _examine(self, session: LiveSession, account: _Account) -> None:
        try:
            size = await self._measure(session, account)
            size -= await self._shed_output(session, account, size)
            reason = self._reason_to_stop(session, account, size)
            if reason and session.record.state is SessionState.RUNNING:
                logger.warning("Stopping a session for its disk use", extra={"session_id": session.id})
                await session.stop(f"{reason} {_ADVICE}", None)
                # It wrote on until the stop. The next measurement that succeeds sets both marks.
                account.pardoned_bytes = account.ceiling_bytes = math.inf
                size = await self._measure(session, account)
            account.pardoned_bytes = min(account.pardoned_bytes, size + SLACK_MB * MIB)
            if self.is_below_floor:
                account.ceiling_bytes = min(account.ceiling_bytes, size + SLACK_MB * MIB)
        except (BackendError, Problem) as error:
            if session.id in self._sessions:
                logger.warning(
                    "Can't measure a session's files", extra={"session_id": session.id, "cause": str(error)}
                )
        finally:
            account.tried_at = time.monotonic()
            self._under_way.discard(session.id)
            if wanted := account.wanted:
                account.wanted = None
                wanted.set()
        self._start_measurements()

    async def _measure(self, session: LiveSession, account: _Account) -> int:
        began, consumed_bytes = now(), self._consumed_bytes
        was_writing = await _is_at_work(session)
        size = await self._backend.used_bytes(session.record.sandbox)
        account.use, account.consumed_bytes = DiskUse(size, began), consumed_bytes
        account.was_writing = was_writing
        return size

    async def _shed_output(self, session: LiveSession, account: _Account, size: int) -> int:
        """Have kept output give way, so that no session is stopped for it. Returns how much went."""
        limit = self._limit_bytes(session)
        excess = size - min(max(limit, account.pardoned_bytes), account.ceiling_bytes)
        if excess <= 0:
            return 0
        wanted = control.ShedArguments(size_bytes=int(excess) + SLACK_MB * MIB)
        shed = await ask_if_running(session, control.SHED, wanted)
        # A command that prints on would spoil a second measurement, so the agent is believed, up to its cap.
        return int(min(shed.size_bytes, limit / OUTPUT_SHARES_IN_DISK)) if shed else 0

    def _reason_to_stop(self, session: LiveSession, account: _Account, size: int) -> str | None:
        if size > max(self._limit_bytes(session), account.pardoned_bytes):
            return (
                f"Disk full: the sandbox was stopped because its files take {math.ceil(size / MIB)} MiB, "
                f"and its limit is {session.record.spec.limits.disk_mb} MiB."
            )
        if size > account.ceiling_bytes:
            return _HOST_IS_FULL.format("was growing")
        return None


class DiskAdmission(Admission):
    """Also refuses new sessions below the floor. Old ones still wake, since only they can delete files."""

    def __init__(
        self, capacity: Capacity, records: Callable[[], list[SessionRecord]], watchdog: DiskWatchdog
    ) -> None:
        super().__init__(capacity, records)
        self._watchdog = watchdog

    def check(self, tenant: str, quota: Quota, limits: Limits, *, is_new: bool) -> None:
        super().check(tenant, quota, limits, is_new=is_new)
        if is_new and self._watchdog.is_below_floor:
            raise Problem(
                Code.AT_CAPACITY,
                "The host is almost out of disk space. Delete sessions that you don't need, or try later.",
                retry_after_s=_RETRY_AFTER_S,
            )

    def has_room(self, limits: Limits, count: int) -> bool:
        return super().has_room(limits, count) and not self._watchdog.is_below_floor


async def ask_if_running(session: LiveSession, operation: Operation[A, D], arguments: A) -> D | None:
    """The agent's answer, if it gives one soon. A sandbox is never started or restarted for this."""
    with contextlib.suppress(Problem, TimeoutError):
        if session.link.ready:
            async with asyncio.timeout(_LOOK_S):
                return await session.ask(operation, arguments)
    return None


async def _is_at_work(session: LiveSession) -> bool:
    if session.record.state is not SessionState.RUNNING:
        return False
    if session.calls.is_busy:
        return True
    activity = await ask_if_running(session, control.ACTIVITY, control.NoArguments())
    return activity is None or activity.idle_ms == 0


def _could_have_written(session: LiveSession, account: _Account) -> bool:
    if account.use is None or account.was_writing or session.calls.is_busy:
        return True
    return session.record.active_at >= account.use.measured_at
