"""One decision: where a sandbox wants to go, and the journal's record of what came of it."""

import time
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import Any

from toolbay.access.credentials import LiveCredential
from toolbay.core.hosts import Destination
from toolbay.core.types import new_id

MAX_FIELD_CHARS = 512


class Cause(Enum):
    """The name, in lower case, is the `code` in the journal."""

    NOT_ALLOWED = auto()
    PRIVATE_ADDRESS = auto()
    NOT_GRANTED = auto()
    BAD_REQUEST = auto()
    LIMIT_REACHED = auto()
    UNREACHABLE = auto()
    BAD_RESPONSE = auto()


_STATUSES = {
    Cause.BAD_REQUEST: 400,
    Cause.LIMIT_REACHED: 429,
    Cause.UNREACHABLE: 502,
    Cause.BAD_RESPONSE: 502,
}
_FORBIDDEN = 403


class Refusal(Exception):
    """`reason` is a sentence for the model. It never quotes an upstream, which might be quoting a secret."""

    def __init__(self, cause: Cause, reason: str) -> None:
        super().__init__(reason)
        self.cause = cause
        self.code = cause.name.lower()
        self.status = _STATUSES.get(cause, _FORBIDDEN)
        self.reason = reason


@dataclass(kw_only=True)
class Flow:
    """A CONNECT tunnel, or one HTTP request."""

    to: Destination
    method: str
    scheme: str | None = None
    """None for a tunnel."""
    target: str | None = None
    """A request's path and query."""
    credential: LiveCredential | None = None
    id: str = field(default_factory=lambda: new_id("net"))
    began: float = field(default_factory=time.monotonic)
    is_journalled: bool = False
    """Whether the journal has its start and lacks its end."""
    address: str | None = None
    status: int | None = None
    sent_bytes: int = 0
    received_bytes: int = 0

    def described(self) -> dict[str, Any]:
        """Describe the flow for the journal, without the query, which is where URLs carry tokens."""
        return {
            "id": self.id,
            "host": self.to.host,
            "port": self.to.port,
            "method": self.method[:MAX_FIELD_CHARS],
            "path": self.target and self.target.partition("?")[0],
            "credential": self.credential and self.credential.view.name,
        }

    def outcome(self) -> dict[str, Any]:
        return self.described() | {
            "address": self.address,
            "status": self.status,
            "sent_bytes": self.sent_bytes,
            "received_bytes": self.received_bytes,
            "duration_ms": round((time.monotonic() - self.began) * 1000),
        }
