"""What the rest of the service knows of other replicas."""

import contextlib
import secrets
from collections.abc import Awaitable, Callable, Collection

from toolbay.core.errors import Code, Problem

ACCESS = "access"
"""The lock for changes to tenants, keys and credentials."""
ADMISSION = "admission"
"""The lock under which a quota is checked and taken from. It comes after ACCESS."""

Reload = Callable[[Collection[str] | None], Awaitable[None]]
"""Takes up what the store now has under these keys; with None, under all."""


def new_replica_id() -> str:
    return secrets.token_hex(4)


def session_moved() -> Problem:
    return Problem(Code.REPLICA_UNAVAILABLE, "The session is passing to another replica. Try again.")


class Cluster:
    """As it is here, a service that is alone: its memory is never behind, and nobody needs locking out."""

    is_shared = False

    def __init__(self, replica_id: str) -> None:
        self.id = replica_id
        self.epoch = 0
        """Goes up each time that the lease is lost."""
        self.urls: dict[str, str | None] = {}
        """The other live replicas. One that is starting or stopping has no URL."""

    def mark(self, name: str) -> str:
        """A random name, with an end that tells who made the thing. That guards what is in no record yet."""
        return name[: -len(self.id)] + self.id

    def is_anothers(self, name: str) -> bool:
        """Whether another live replica marked the name."""
        return name[-len(self.id) :] in self.urls

    def lock(self, name: str) -> contextlib.AbstractAsyncContextManager[None]:
        """Keep other replicas out of the block, and begin it caught up. What it stores, they see next."""
        return contextlib.nullcontext()

    async def catch_up(self) -> None:
        """Return once memory holds all that any replica has committed. Raises a Problem in an outage."""

    def require_lease(self) -> None:
        """Raise a Problem if other replicas may have taken over this one's sessions."""
