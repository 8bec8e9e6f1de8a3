"""One decision: where a sandbox wants to go, and the journal's record of what came of it."""

import time
from dataclasses import dataclass, field
from typing import Any

from toolbay.models import new_id
from toolbay.network.credentials.store import LiveCredential
from toolbay.network.hosts import Destination

MAX_FIELD_CHARS = 512


@dataclass(kw_only=True)
class Passage:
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
    is_on_record: bool = False
    """Whether the journal has its beginning and lacks its end."""
    address: str | None = None
    status: int | None = None
    sent_bytes: int = 0
    received_bytes: int = 0

    def described(self) -> dict[str, Any]:
        """Without the query, which is where URLs carry tokens."""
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
