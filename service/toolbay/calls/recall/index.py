"""What recall needs of a database's full-text search."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol

from toolbay.calls.recall.history import Part
from toolbay.calls.recall.tokenizer import Phrase

MAX_PASSAGES = 8192
"""Of one part of a call."""


class Place(NamedTuple):
    """Where a passage is. Its text stays in the journal."""

    seq: int
    part: Part
    number: int


class Passage(NamedTuple):
    place: Place
    tool: str
    terms: list[str]


@dataclass(frozen=True)
class Coverage:
    """The stretch of a journal that is indexed."""

    after: int = 0
    last: int = 0
    chars: int = 0


class Index(Protocol):
    """A cache of the journal. Each step is short, since the journal's commits wait behind it.

    One task at a time may use a session's part of it.
    """

    async def open(self) -> None: ...

    async def sessions(self) -> Collection[str]:
        """Those that have anything in it."""

    async def coverage(self, session_id: str) -> Coverage:
        """Comes before any other use for a session, and makes room for a new one."""

    async def cover(self, session_id: str, coverage: Coverage) -> None:
        """Note what has been added, and remove the passages up to `coverage.after`."""

    async def add(self, session_id: str, passages: Sequence[Passage]) -> None:
        """A passage replaces any at the same place."""

    async def find(
        self,
        session_id: str,
        phrases: Sequence[Phrase],
        tools: Collection[str] | None,
        limit: int,
        *,
        is_prefix: bool = False,
    ) -> dict[Place, float]:
        """The latest passages that have any of the phrases, with a positive measure of how densely."""

    async def forget(self, session_id: str) -> None:
        """Succeeds if the session has nothing in it."""
