"""Backs up the sandbox agent's guard of `disk_mb`, and keeps the host's minimum free space, from outside."""

import asyncio
import contextlib
import logging
import math
import time
from collections import deque
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from datetime import datetime
from enum import Enum, auto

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
from toolbay.sessions.time_budget import TimeBudget
from toolbay_agent.definition import A, D, Operation
from toolbay_agent.policy import MIB, OUTPUT_SHARES_IN_DISK
from toolbay_agent.raw import control

logger = logging.getLogger(__name__)

SLACK_MB = 8
"""How much a full session may still grow, by the sandbox agent's records and by new names."""
MEASURING_SHARE = 0.015
"""The share of the time that measurements may take, all sessions together."""
BURST_S = 10
"""How far urgent measurements may run ahead of that share, and requested ones too."""

_OVERHEAD_S = 0.002
"""Charged for what surrounds a measurement."""
_STOPS_BEFORE_REFUSAL = 2
_RETRY_AFTER_S = 30
_REPORT_WAIT_S = 15
_ASK_TIMEOUT_S = 2.0
_HOST_FULL = "The sandbox was stopped because the host is almost out of disk space, and it {}."
_ADVICE = f"Delete files that you don't need. If it grows by more than {SLACK_MB} MiB, it is stopped again."


class _Need(Enum):
    """Why a session is to be measured, the most pressing first."""

    URGENT = auto()
    """It could be over its limit, or the host is below its floor."""
    REQUESTED = auto()
    """A caller waits for the figure, or for a deletion to count."""
    ROUTINE = auto()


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
    allowed_bytes: float = math.inf
    """While it is over its limit, the size past which it counts as growing."""
    stops: int = 0
    """How often it has been stopped since it was last under its limit."""
    ceiling_bytes: float = math.inf
    """While the host is below its floor, the size past which it counts as growing."""
    wanted: asyncio.Event | None = None
    """Present while a request waits for the next measurement."""


class DiskWatchdog:
    """Measures sessions, and makes full or stops those that the sandbox agent does not keep in bounds.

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
        self._queues: dict[_Need, deque[str]] = {need: deque() for need in _Need}
        self._measuring: set[str] = set()
        self._budget = TimeBudget(
            MEASURING_SHARE, {_Need.URGENT: BURST_S, _Need.REQUESTED: BURST_S, _Need.ROUTINE: 0}
        )
        self._started_at = now()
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
        is_due = disk.use is None or time.monotonic() - disk.tried_at >= self._settings.interval_s
        if refresh and is_due and _could_have_written(session, disk) and self._may_measure(_Need.REQUESTED):
            wanted = disk.wanted = disk.wanted or asyncio.Event()
            self._queues[_Need.REQUESTED].append(session.id)
            self._start_measurements()
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(_REPORT_WAIT_S):
                    await wanted.wait()
        return disk.use

    async def _run(self) -> None:
        while True:
            self._fill_queues()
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
        for id_ in self._states.keys() ^ self._sessions.keys():
            if self._states.pop(id_, None) is None:
                self._state_of(self._sessions[id_])
        was_below = self.is_below_floor
        self._consumed_bytes += max((self._free_bytes or 0) - free, 0)
        self._free_bytes = free
        if self.is_below_floor != was_below:
            side = "below" if self.is_below_floor else "above"
            logger.warning(f"The host's free space is {side} its floor", extra={"free_mb": free // MIB})
            self._alarm_bytes = 0 if was_below else free // 2
            for disk in self._states.values():
                disk.ceiling_bytes = math.inf
        elif free < self._alarm_bytes:
            self._alarm_bytes = free // 2
            for session in self._sessions.values():
                is_running = session.record.state is SessionState.RUNNING
                if is_running and _could_have_written(session, self._state_of(session)):
                    reason = f"{_HOST_FULL.format('may have been writing')} {_ADVICE}"
                    self._tasks.spawn(session.stop(reason, None), expected=Problem)

    def _state_of(self, session: LiveSession) -> _DiskState:
        if (disk := self._states.get(session.id)) is None:
            disk = self._states[session.id] = _DiskState(consumed_bytes=self._consumed_bytes)
        return disk

    def _fill_queues(self) -> None:
        """Queue the sessions that need a measurement, those that have waited longest first."""
        moment, is_below_floor = time.monotonic(), self.is_below_floor
        due: dict[_Need, list[str]] = {need: [] for need in _Need}
        for id_, session in self._sessions.items():
            disk = self._state_of(session)
            if disk.wanted:
                due[_Need.REQUESTED].append(id_)
            if need := self._need(session, disk, moment - disk.tried_at, is_below_floor):
                due[need].append(id_)
        for need, ids in due.items():
            self._queues[need] = deque(sorted(ids, key=lambda id_: self._states[id_].tried_at))

    def _need(
        self, session: LiveSession, disk: _DiskState, waited_s: float, is_below_floor: bool
    ) -> _Need | None:
        record = session.record
        is_running = record.state is SessionState.RUNNING
        # A stop hides no writes from the measurement, but a restart of the service measures no old files.
        if not (is_running or (record.state is SessionState.STOPPED and record.active_at > self._started_at)):
            return None
        if waited_s < self._settings.interval_s or not _could_have_written(session, disk):
            return None
        if disk.use and session.disk_full_bytes is not None and record.active_at >= disk.use.measured_at:
            return _Need.REQUESTED if self._may_measure(_Need.REQUESTED) else _Need.URGENT
        at_most_bytes = (disk.use.size_bytes if disk.use else 0) + self._consumed_bytes - disk.consumed_bytes
        if (is_running and is_below_floor) or at_most_bytes > self._limit_bytes(session):
            return _Need.URGENT
        # What one session frees can hide what another writes.
        return _Need.ROUTINE if is_running and waited_s >= self._settings.rescan_interval_s else None

    def _may_measure(self, need: _Need) -> bool:
        return self.is_below_floor or self._budget.allows(need)

    def _start_measurements(self) -> None:
        for need, queue in self._queues.items():
            while (
                queue
                and len(self._measuring) < self._settings.measurements_at_once
                and self._may_measure(need)
            ):
                if (session := self._sessions.get(queue.popleft())) and session.id not in self._measuring:
                    self._measuring.add(session.id)
                    self._tasks.spawn(self._enforce(session, self._state_of(session), need))

    def _limit_bytes(self, session: LiveSession) -> float:
        is_limited = Capability.LIMITS in self._backend.capabilities
        return session.record.spec.limits.disk_mb * MIB if is_limited else math.inf

    async def _enforce(self, session: LiveSession, disk: _DiskState, need: _Need) -> None:
        try:
            size = await self._measure(session, disk, need)
            size -= await self._shed_output(session, disk, size)
            await self._apply_limit(session, disk, size)
            await self._apply_floor(session, disk, size)
        except (BackendError, Problem) as error:
            if session.id in self._sessions:
                logger.warning(
                    "Can't measure a session's files", extra={"session_id": session.id, "cause": str(error)}
                )
        finally:
            disk.tried_at = time.monotonic()
            self._measuring.discard(session.id)
            for queue in self._queues.values():
                while session.id in queue:
                    queue.remove(session.id)
            if wanted := disk.wanted:
                disk.wanted = None
                wanted.set()
        self._start_measurements()

    async def _measure(self, session: LiveSession, disk: _DiskState, need: _Need) -> int:
        began, consumed_bytes = now(), self._consumed_bytes
        was_writing = await _is_active(session)
        started = time.monotonic()
        try:
            size = await self._backend.used_bytes(session.record.sandbox)
        finally:
            if not self.is_below_floor:
                self._budget.charge(need, time.monotonic() - started + _OVERHEAD_S)
        disk.use, disk.consumed_bytes = DiskUse(size, began), consumed_bytes
        disk.was_writing = was_writing
        return size

    async def _shed_output(self, session: LiveSession, disk: _DiskState, size: int) -> int:
        """Delete stored command output, so that no session is full for it. Returns the bytes freed."""
        limit = self._limit_bytes(session)
        excess = size - min(limit, disk.ceiling_bytes)
        if excess <= 0:
            return 0
        wanted = control.ShedArguments(size_bytes=int(excess) + SLACK_MB * MIB)
        shed = await ask_if_running(session, control.SHED, wanted)
        # A command that keeps printing would skew a second measurement, so trust the reply, up to a cap.
        return int(min(shed.size_bytes, limit / OUTPUT_SHARES_IN_DISK)) if shed else 0

    async def _apply_limit(self, session: LiveSession, disk: _DiskState, size: int) -> None:
        """Take the next step against a session over its limit: make it full, stop it, refuse its commands."""
        has_grown = size > disk.allowed_bytes
        disk.allowed_bytes = min(disk.allowed_bytes, size + SLACK_MB * MIB)
        if size <= self._limit_bytes(session):
            disk.allowed_bytes, disk.stops, session.disk_refuses_commands = math.inf, 0, False
            await _set_full(session, None)
        elif session.disk_full_bytes is None:
            if has_grown or not await _guards_itself(session):
                _allow_until_next_measurement(disk)
                await _set_full(session, size)
        elif has_grown:
            disk.stops += 1
            _allow_until_next_measurement(disk)
            session.disk_full_bytes = size
            session.disk_refuses_commands = disk.stops >= _STOPS_BEFORE_REFUSAL
            await _stop(
                session,
                f"Disk full: the sandbox was stopped because its files kept growing. They take "
                f"{math.ceil(size / MIB)} MiB, and its limit is {session.record.spec.limits.disk_mb} MiB.",
            )
        elif abs(size - session.disk_full_bytes) >= MIB:
            await _set_full(session, size)

    async def _apply_floor(self, session: LiveSession, disk: _DiskState, size: int) -> None:
        if size > disk.ceiling_bytes and session.record.state is SessionState.RUNNING:
            await _stop(session, f"{_HOST_FULL.format('was growing')} {_ADVICE}")
            # It kept writing until the stop. The next successful measurement sets the ceiling.
            disk.ceiling_bytes = math.inf
            size = await self._measure(session, disk, _Need.URGENT)
        if self.is_below_floor:
            disk.ceiling_bytes = min(disk.ceiling_bytes, size + SLACK_MB * MIB)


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
    return await _ask_briefly(session, operation, arguments) if session.link.ready else None


async def _ask_briefly(session: LiveSession, operation: Operation[A, D], arguments: A) -> D | None:
    with contextlib.suppress(Problem, TimeoutError):
        async with asyncio.timeout(_ASK_TIMEOUT_S):
            return await session.ask(operation, arguments)
    return None


async def _guards_itself(session: LiveSession) -> bool:
    """Whether the sandbox agent says that it is full. That of a stopped session decides when it wakes."""
    if session.record.state is not SessionState.RUNNING:
        return True
    status = await _ask_briefly(session, control.DISK, control.NoArguments())
    return status is not None and status.is_full


async def _set_full(session: LiveSession, size_bytes: int | None) -> None:
    """Force the full state on the sandbox agent, or with None leave it to the agent again."""
    if size_bytes != session.disk_full_bytes:
        session.disk_full_bytes = size_bytes
        session.link.reconfigure()
        # Any request delivers the new Setup.
        await _ask_briefly(session, control.ACTIVITY, control.NoArguments())


def _allow_until_next_measurement(disk: _DiskState) -> None:
    """Let the next measurement set the size to hold a session to: it has kept writing since the last."""
    disk.allowed_bytes, disk.was_writing = math.inf, True


async def _stop(session: LiveSession, reason: str) -> None:
    logger.warning("Stopping a session for its disk use", extra={"session_id": session.id})
    await session.stop(reason, None)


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
