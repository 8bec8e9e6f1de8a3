"""Enforces each session's `disk_mb` and the host's minimum free space, by measuring from outside."""

import asyncio
import contextlib
import logging
import math
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from datetime import datetime

from toolbay.backends.base import Backend, Capability
from toolbay.backends.errors import BackendError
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
"""How much a session at its limit may still write, so that it can list and delete files."""

_RETRY_AFTER_S = 30
_REPORT_WAIT_S = 15
_ASK_TIMEOUT_S = 2.0
_HOST_FULL = "The sandbox was stopped because the host is almost out of disk space, and it {}."
_ADVICE = f"Delete files that you don't need. If it grows by more than {SLACK_MB} MiB, it is stopped again."


@dataclass(frozen=True)
class DiskUse:
    size_bytes: int
    measured_at: datetime


@dataclass(kw_only=True)
class _DiskState:
    """One session's measured disk usage, and its thresholds."""

    consumed_bytes: int
    """The watchdog's `_consumed_bytes` when the last measurement began."""
    use: DiskUse | None = None
    was_writing: bool = True
    """Whether a call or a command was running when the last measurement began."""
    tried_at: float = field(default_factory=time.monotonic)
    allowed_bytes: float = 0
    """After a stop, the size up to which it is not stopped again."""
    ceiling_bytes: float = math.inf
    """While the host is below its floor, the size past which it counts as growing."""
    wanted: asyncio.Event | None = None
    """Present while a request waits for the next measurement."""


class DiskWatchdog:
    """Stops sessions that use too much disk.

    Measuring a session is expensive, and reading the host's free space is cheap. No session has grown by more
    than the host has lost, so one is measured only once that loss could have taken it past its limit.
    """

    def __init__(
        self, settings: DiskSettings, backend: Backend, sessions: Mapping[str, LiveSession], tasks: Tasks
    ) -> None:
        self._settings = settings
        self._backend = backend
        self._sessions = sessions
        self._tasks = tasks
        self._states: dict[str, _DiskState] = {}
        self._measuring: set[str] = set()
        self._free_bytes: int | None = None
        self._consumed_bytes = 0
        """The sum of every fall in free space."""
        self._alarm_bytes = 0
        """Below the floor, the free space at which every possible writer is stopped without measuring."""
        self._read_failed = False

    @property
    def is_below_floor(self) -> bool:
        return self._free_bytes is not None and self._free_bytes < self._settings.min_free_mb * MIB

    async def start(self) -> None:
        await self._read_free_space()
        self._tasks.spawn(self._run())

    async def usage_of(self, session: LiveSession, *, refresh: bool = True) -> DiskUse | None:
        """Get disk usage, remeasured if the files may have changed. If that is slow, use the last value."""
        disk = self._state_of(session)
        if not refresh:
            return disk.use
        if _could_have_written(session, disk) and (disk.use is None or self._is_due(disk)):
            wanted = disk.wanted = disk.wanted or asyncio.Event()
            self._start_measurements()
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(_REPORT_WAIT_S):
                    await wanted.wait()
        return disk.use

    async def _run(self) -> None:
        while True:
            for gone in self._states.keys() - self._sessions.keys():
                del self._states[gone]
            self._start_measurements()
            await asyncio.sleep(self._settings.interval_s)
            await self._read_free_space()

    async def _read_free_space(self) -> None:
        try:
            free = await self._backend.free_bytes()
        except BackendError as error:
            if not self._read_failed:
                logger.warning("Can't read the host's free space", extra={"cause": str(error)})
            self._read_failed = True
            return
        self._read_failed = False
        # Create the states first, so that a new session is charged with the drop since its creation.
        states = [(session, self._state_of(session)) for session in self._sessions.values()]
        was_below = self.is_below_floor
        self._consumed_bytes += max((self._free_bytes or 0) - free, 0)
        self._free_bytes = free
        if self.is_below_floor != was_below:
            side = "below" if self.is_below_floor else "above"
            logger.warning(f"The host's free space is {side} its floor", extra={"free_mb": free // MIB})
            self._alarm_bytes = 0 if was_below else free // 2
            for _, disk in states:
                disk.ceiling_bytes = math.inf
        elif free < self._alarm_bytes:
            self._alarm_bytes = free // 2
            for session, disk in states:
                if session.record.state is SessionState.RUNNING and _could_have_written(session, disk):
                    reason = f"{_HOST_FULL.format('may have been writing')} {_ADVICE}"
                    self._tasks.spawn(session.stop(reason, None), expected=Problem)

    def _state_of(self, session: LiveSession) -> _DiskState:
        if session.id not in self._states:
            self._states[session.id] = _DiskState(consumed_bytes=self._consumed_bytes)
        return self._states[session.id]

    def _is_due(self, disk: _DiskState) -> bool:
        return time.monotonic() - disk.tried_at >= self._settings.interval_s

    def _start_measurements(self) -> None:
        due = [
            (rank, self._state_of(session).tried_at, session.id)
            for session in self._sessions.values()
            if session.id not in self._measuring and (rank := self._rank(session)) is not None
        ]
        for _, _, id_ in sorted(due)[: self._settings.measurements_at_once - len(self._measuring)]:
            self._measuring.add(id_)
            self._tasks.spawn(self._enforce(self._sessions[id_], self._states[id_]))

    def _rank(self, session: LiveSession) -> int | None:
        """Rank a session for measuring, lowest first. None if it needs no measurement now."""
        disk = self._state_of(session)
        is_running = session.record.state is SessionState.RUNNING
        may_grow = is_running and self._is_due(disk) and _could_have_written(session, disk)
        known_bytes = disk.use.size_bytes if disk.use else 0
        at_most_bytes = known_bytes + self._consumed_bytes - disk.consumed_bytes
        if may_grow and (self.is_below_floor or at_most_bytes > self._limit_bytes(session)):
            return 0
        if disk.wanted:
            return 1
        # What one session frees can hide what another writes.
        if may_grow and time.monotonic() - disk.tried_at >= self._settings.rescan_interval_s:
            return 2
        return None

    def _limit_bytes(self, session: LiveSession) -> float:
        is_limited = Capability.LIMITS in self._backend.capabilities
        return session.record.spec.limits.disk_mb * MIB if is_limited else math.inf

    async def _enforce(self, session: LiveSession, disk: _DiskState) -> None:
        try:
            size = await self._measure(session, disk)
            size -= await self._shed_output(session, disk, size)
            reason = self._reason_to_stop(session, disk, size)
            if reason and session.record.state is SessionState.RUNNING:
                logger.warning("Stopping a session for its disk use", extra={"session_id": session.id})
                await session.stop(f"{reason} {_ADVICE}", None)
                # It kept writing until the stop. The next successful measurement sets both thresholds.
                disk.allowed_bytes = disk.ceiling_bytes = math.inf
                size = await self._measure(session, disk)
            disk.allowed_bytes = min(disk.allowed_bytes, size + SLACK_MB * MIB)
            if self.is_below_floor:
                disk.ceiling_bytes = min(disk.ceiling_bytes, size + SLACK_MB * MIB)
        except (BackendError, Problem) as error:
            if session.id in self._sessions:
                logger.warning(
                    "Can't measure a session's files", extra={"session_id": session.id, "cause": str(error)}
                )
        finally:
            disk.tried_at = time.monotonic()
            self._measuring.discard(session.id)
            if wanted := disk.wanted:
                disk.wanted = None
                wanted.set()
        self._start_measurements()

    async def _measure(self, session: LiveSession, disk: _DiskState) -> int:
        began, consumed_bytes = now(), self._consumed_bytes
        was_writing = await _is_active(session)
        size = await self._backend.used_bytes(session.record.sandbox)
        disk.use, disk.consumed_bytes = DiskUse(size, began), consumed_bytes
        disk.was_writing = was_writing
        return size

    async def _shed_output(self, session: LiveSession, disk: _DiskState, size: int) -> int:
        """Delete stored command output, so that no session is stopped for it. Returns the bytes freed."""
        limit = self._limit_bytes(session)
        excess = size - min(max(limit, disk.allowed_bytes), disk.ceiling_bytes)
        if excess <= 0:
            return 0
        wanted = control.ShedArguments(size_bytes=int(excess) + SLACK_MB * MIB)
        shed = await ask_if_running(session, control.SHED, wanted)
        # A command that keeps printing would skew a second measurement, so trust the reply, up to a cap.
        return int(min(shed.size_bytes, limit / OUTPUT_SHARES_IN_DISK)) if shed else 0

    def _reason_to_stop(self, session: LiveSession, disk: _DiskState, size: int) -> str | None:
        if size > max(self._limit_bytes(session), disk.allowed_bytes):
            return (
                f"Disk full: the sandbox was stopped because its files take {math.ceil(size / MIB)} MiB, "
                f"and its limit is {session.record.spec.limits.disk_mb} MiB."
            )
        if size > disk.ceiling_bytes:
            return _HOST_FULL.format("was growing")
        return None


class DiskAdmission(Admission):
    """Admission that also refuses new sessions below the floor. Old ones still wake, to delete files."""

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
    """Query the sandbox agent, or return None if it is slow. Never starts or restarts a sandbox."""
    with contextlib.suppress(Problem, TimeoutError):
        if session.link.ready:
            async with asyncio.timeout(_ASK_TIMEOUT_S):
                return await session.ask(operation, arguments)
    return None


async def _is_active(session: LiveSession) -> bool:
    if session.record.state is not SessionState.RUNNING:
        return False
    if session.calls.is_busy:
        return True
    activity = await ask_if_running(session, control.ACTIVITY, control.NoArguments())
    return activity is None or activity.idle_ms == 0


def _could_have_written(session: LiveSession, disk: _DiskState) -> bool:
    if disk.use is None or disk.was_writing or session.calls.is_busy:
        return True
    return session.record.active_at >= disk.use.measured_at
