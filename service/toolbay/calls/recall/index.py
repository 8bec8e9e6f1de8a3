"""What recall needs of a database's full-text search."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol

from toolbay.calls.recall.history import Part
from toolbay.calls.recall.tokenizer import Phrase

MAX_PASSAGES = 8192
"""For each part of a call."""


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
    """The range of a journal that is indexed."""

    after: int = 0
    last: int = 0
    chars: int = 0


class Index(Protocol):
    """A cache of the journal. Each step is short, since the journal's commits wait behind it.

    One task at a time may use a session's part of it.
    """

    async def open(self) -> None: ...

    async def sessions(self) -> Collection[str]:
        """List the sessions that have anything in the index."""

    async def coverage(self, session_id: str) -> Coverage:
        """Get a session's coverage, registering it if it is new. Call it before any other use."""

    async def cover(self, session_id: str, coverage: Coverage) -> None:
        """Note what has been added, and remove the passages up to `coverage.after`."""

    async def add(self, session_id: str, passages: Sequence[Passage]) -> None:
        """Add passages, replacing any at the same place."""

    async def find(
        self,
        session_id: str,
        phrases: Sequence[Phrase],
        tools: Collection[str] | None,
        limit: int,
        *,
        is_prefix: bool = False,
    ) -> dict[Place, float]:
        """Find the latest passages that have any of the phrases, each with a positive match density."""

    async def forget(self, session_id: str) -> None:
        """Remove a session from the index. Succeeds if it has nothing there."""
