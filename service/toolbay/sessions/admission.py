"""Enforces tenants' quotas and the host's capacity."""

import heapq
from collections.abc import Callable, Iterable, Sequence

from toolbay.core.errors import Code, Problem
from toolbay.core.types import Output
from toolbay.schemas.access import Quota
from toolbay.schemas.records import SessionRecord
from toolbay.schemas.sessions import Limits, SessionState
from toolbay.schemas.settings.sessions import Capacity

_RETRY_AFTER_S = 5
_ACTIVE_STATES = (SessionState.CREATING, SessionState.RUNNING)
_MAX_NAMED_SESSIONS = 5
_STOP_ONE = "Stop a running session with `toolbay sessions stop ID` or POST /v1/sessions/ID/stop."
_DELETE_ONE = (
    "Delete a session that you don't need with `toolbay sessions delete ID` or DELETE /v1/sessions/ID."
)

_Need = tuple[str, float | None, float, float]
"""The unit, the limit, the amount in use and the amount requested."""


class Holdings(Output):
    """What a set of sessions takes up, counted by their limits."""

    sessions: int
    """Sessions in any state."""
    running_sessions: int
    """Those that run or are being created."""
    memory_mb: int
    """The sum of the memory limits of the running ones."""
    cpus: float
    """The sum of the CPU limits of the running ones."""
    disk_mb: int
    """The sum of the disk limits of all, and of the sizes of snapshots."""
    snapshots: int
    """Snapshots, with those that are being taken."""

    @classmethod
    def of(cls, records: Iterable[SessionRecord], snapshot_sizes_mb: Sequence[int] = ()) -> "Holdings":
        limits = [(record.state in _ACTIVE_STATES, record.spec.limits) for record in records]
        running = [limit for is_active, limit in limits if is_active]
        return cls(
            sessions=len(limits),
            running_sessions=len(running),
            memory_mb=sum(limit.memory_mb for limit in running),
            cpus=round(sum(limit.cpus for limit in running), 6),
            disk_mb=sum(limit.disk_mb for _, limit in limits) + sum(snapshot_sizes_mb),
            snapshots=len(snapshot_sizes_mb),
        )


class Admission:
    """Admits sessions without awaiting, so a caller that records one before its next await can't race."""

    def __init__(self, capacity: Capacity, records: Callable[[], list[SessionRecord]]) -> None:
        self.capacity = capacity
        self.snapshot_sizes_mb: Callable[[str | None], list[int]] = lambda tenant: []
        self._records = records

    def usage(self, tenant: str | None = None) -> Holdings:
        records = (record for record in self._records() if tenant in (None, record.tenant))
        return Holdings.of(records, self.snapshot_sizes_mb(tenant))

    def check(self, tenant: str, quota: Quota, limits: Limits, *, is_new: bool) -> None:
        """Refuse to run one more sandbox, new or woken, unless there is room for it."""
        own = self.usage(tenant)
        running: list[_Need] = [
            ("MiB of memory", quota.memory_mb, own.memory_mb, limits.memory_mb),
            ("CPUs", quota.cpus, own.cpus, limits.cpus),
        ]
        kept: list[_Need] = [
            ("sessions", quota.sessions, own.sessions, 1),
            ("MiB of disk", quota.disk_mb, own.disk_mb, limits.disk_mb),
        ]
        for need in kept + running if is_new else running:
            what, limit, used, wanted = need
            if not _fits(limit, used, wanted):
                advice = self.how_to_free(tenant) if need in kept else _STOP_ONE
                raise Problem(
                    Code.QUOTA_EXCEEDED,
                    f"This tenant's quota is {limit:g} {what}. It uses {used:g}, "
                    f"and this session needs {wanted:g}. {advice}",
                    retry_after_s=_RETRY_AFTER_S,
                )
        if not self._fits_host(limits, 1):
            raise Problem(
                Code.AT_CAPACITY, "The host has no room for this session now.", retry_after_s=_RETRY_AFTER_S
            )

    def how_to_free(self, tenant: str) -> str:
        """Say how to free a full quota of sessions or disk, naming the sessions stopped longest ago."""
        stopped = (it for it in self._records() if it.tenant == tenant and it.state not in _ACTIVE_STATES)
        oldest = heapq.nsmallest(_MAX_NAMED_SESSIONS, stopped, key=lambda record: record.changed_at)
        named = ", ".join(f"{it.id} (since {it.changed_at:%Y-%m-%d %H:%M} UTC)" for it in oldest)
        return (
            f"Stopped sessions count too, and the oldest are {named}. {_DELETE_ONE}" if named else _DELETE_ONE
        )

    def has_room(self, limits: Limits, count: int) -> bool:
        """Whether `count` pooled sandboxes fit beside the sessions."""
        return self._fits_host(limits, count)

    def _fits_host(self, limits: Limits, count: int) -> bool:
        host, capacity = self.usage(), self.capacity
        return (
            _fits(capacity.sessions, host.running_sessions, count)
            and _fits(capacity.memory_mb, host.memory_mb, count * limits.memory_mb)
            and _fits(capacity.cpus, host.cpus, count * limits.cpus)
        )


def _fits(limit: float | None, used: float, wanted: float) -> bool:
    return limit is None or round(used + wanted, 6) <= limit
