"""How long things last."""

from datetime import datetime, timedelta
from typing import Annotated

from pydantic import Field

from toolbay.models import Input, now
from toolbay.problems import Code, Problem

_DAY_S = 24 * 3600

Seconds = Annotated[float, Field(ge=1, le=3650 * _DAY_S)]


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
        """Refuses instead of shortening, so that nothing goes sooner than its caller was told."""
        if asked_s and self.stopped_retention_s and asked_s > self.stopped_retention_s:
            raise Problem(
                Code.NOT_ALLOWED,
                f"On this server stopped_retention_s is at most {self.stopped_retention_s:.10g}.",
            )

    def retention(self, asked_s: float | None) -> float | None:
        """The retention that applies. The operator may have lowered the cap since it was asked for."""
        return min(filter(None, (asked_s, self.stopped_retention_s)), default=None)

    def end(self, created_at: datetime, asked_s: float | None) -> datetime | None:
        """When a session ends that asks now for this much more time."""
        starts = ((now(), asked_s), (created_at, self.max_lifetime_s))
        return min((start + timedelta(seconds=seconds) for start, seconds in starts if seconds), default=None)
