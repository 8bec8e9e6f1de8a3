"""The settings for sessions: lifetimes, disk, pools, capacity and journals."""

from datetime import datetime, timedelta
from typing import Annotated

from pydantic import Field

from toolbay.core.errors import Code, Problem
from toolbay.core.types import Input, Seconds, now
from toolbay.schemas.access import Count
from toolbay.schemas.sandboxes import Host
from toolbay.schemas.sessions import DEFAULT_WORKSPACE, ImageName, UserName, Workspace

_DAY_S = 24 * 3600

PoolSize = Annotated[int, Field(ge=0, le=1000)]

_HOST_MB_PER_SANDBOX = 32


class Lifetimes(Input):
    """The `[lifetimes]` table."""

    idle_timeout_s: Seconds = 900
    """How long a session that names no time may be idle before it is stopped."""
    max_idle_timeout_s: Seconds = 7 * _DAY_S
    """The longest time that a session may name."""
    max_lifetime_s: Seconds | None = None
    """No session lives longer than this from its creation, however often it is renewed."""
    stopped_retention_s: Seconds | None = None
    """How long a stopped or lost session is kept: the default, and the most that a session may name."""
    mcp_lease_s: Seconds = _DAY_S
    """How long after its last call a session is deleted that was made for an MCP connection."""
    idempotency_retention_s: Seconds = _DAY_S
    """How long an idempotency key is remembered."""
    sweep_interval_s: Annotated[float, Field(ge=0.1, le=_DAY_S)] = 30
    """How often the records are compared with the back end."""

    def idle(self, asked_s: float | None) -> float:
        if asked_s is not None and asked_s > self.max_idle_timeout_s:
            raise Problem(
                Code.NOT_ALLOWED, f"On this server idle_timeout_s is at most {self.max_idle_timeout_s:g}."
            )
        return asked_s or self.idle_timeout_s

    def check_retention(self, asked_s: float | None) -> None:
        """Refuse a retention over the cap. Shortening it would delete sooner than the caller was told."""
        if asked_s and self.stopped_retention_s and asked_s > self.stopped_retention_s:
            raise Problem(
                Code.NOT_ALLOWED,
                f"On this server stopped_retention_s is at most {self.stopped_retention_s:.10g}.",
            )

    def retention(self, asked_s: float | None) -> float | None:
        """Return the retention that applies. The operator may have lowered the cap since it was asked for."""
        return min(filter(None, (asked_s, self.stopped_retention_s)), default=None)

    def end(self, created_at: datetime, asked_s: float | None) -> datetime | None:
        """Work out when a session ends if it asks now for this much more time."""
        starts = ((now(), asked_s), (created_at, self.max_lifetime_s))
        return min((start + timedelta(seconds=seconds) for start, seconds in starts if seconds), default=None)


class DiskSettings(Input):
    """The `[disk]` table."""

    min_free_mb: Annotated[int, Field(ge=0)] = 1024
    """With less free space on the host, no session is created, and those that grow are stopped."""
    interval_s: Annotated[float, Field(ge=0.1, le=3600)] = 2
    """How often free space is read, and the least pause between two measurements of one session."""
    rescan_interval_s: Annotated[float, Field(ge=0.1)] = 900
    """How often a session that could have written is measured, though free space gives no cause."""
    measurements_at_once: Annotated[int, Field(ge=1, le=8)] = 2
    """How many sessions are measured at the same time."""


class PoolSettings(Input):
    """Serves the sessions that ask for this image, user and workspace."""

    image: ImageName | None = None
    """By default, the server's own. It is pulled if it is missing."""
    size: PoolSize = 2
    """How many sandboxes are kept ready."""
    user: UserName | None = None
    workspace: Workspace = DEFAULT_WORKSPACE


class Capacity(Input):
    """The most that runs on this host at once, over all tenants."""

    sessions: Count | None = None
    """Running sessions. By default, one for each 32 MiB of the host's memory."""
    memory_mb: Count | None = None
    """The sum of their memory limits. By default, no limit."""
    cpus: Annotated[float, Field(ge=0)] | None = None
    """The sum of their CPU limits. By default, no limit."""

    def on(self, host: Host) -> "Capacity":
        if self.sessions is not None:
            return self
        return self.model_copy(update={"sessions": host.memory_mb // _HOST_MB_PER_SANDBOX})


class JournalSettings(Input):
    """The `[journal]` table."""

    retention_s: Annotated[float, Field(ge=0, le=1e10)] = 30 * 24 * 3600
    """How long a journal is kept after its session was deleted."""
    max_field_chars: Annotated[int, Field(ge=256, le=4 * 1024 * 1024)] = 64 * 1024
    """How much is kept of each argument."""
    max_output_chars: Annotated[int, Field(ge=256, le=4 * 1024 * 1024)] = 4 * 1024 * 1024
    """How much is kept of a tool's output. By default all, so that `recall` can give it back."""
    max_session_mb: Annotated[int, Field(ge=1)] = 4096
    """The size at which a session takes no more calls."""
