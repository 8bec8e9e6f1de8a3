"""What the rest of the service knows of other replicas."""

import contextlib
import secrets
from collections.abc import Awaitable, Callable, Collection

from toolbay.core.errors import Code, Problem

ACCESS = "access"
"""The lock for changes to tenants, keys and credentials."""
ADMISSION = "admission"
"""The lock under which a quota is checked and charged. It is acquired after ACCESS."""

Reload = Callable[[Collection[str] | None], Awaitable[None]]
"""Reloads the stored rows that have these keys; with None, all rows."""


def new_replica_id() -> str:
    return secrets.token_hex(4)


def session_moved() -> Problem:
    return Problem(Code.REPLICA_UNAVAILABLE, "The session is passing to another replica. Try again.")


class Cluster:
    """The base class, for a single replica: its memory is never stale, and it needs no locks."""

    is_shared = False

    def __init__(self, replica_id: str) -> None:
        self.id = replica_id
        self.epoch = 0
        """Goes up each time that the lease is lost."""
        self.urls: dict[str, str | None] = {}
        """The other live replicas. One that is starting or stopping has no URL."""

    def mark(self, name: str) -> str:
        """End a random name with this replica's id. That protects a resource that has no record yet."""
        return name[: -len(self.id)] + self.id

    def is_marked_by_peer(self, name: str) -> bool:
        """Whether another live replica marked the name."""
        return name[-len(self.id) :] in self.urls

    def lock(self, name: str) -> contextlib.AbstractAsyncContextManager[None]:
        """Lock other replicas out of the block, and catch up first. The next holder sees its writes."""
        return contextlib.nullcontext()

    async def catch_up(self) -> None:
        """Wait until memory has all that any replica has committed. Raises a Problem in an outage."""

    def require_lease(self) -> None:
        """Raise a Problem if other replicas may have taken over this one's sessions."""
