"""Brings a session's index up to date. It happens when the session recalls, and never during other calls."""

import asyncio
import itertools
from collections.abc import Iterator

from toolbay.calls.recall.history import CallHistory, Part, PastCall, passages
from toolbay.calls.recall.index import MAX_PASSAGES, Coverage, Index, Passage, Place
from toolbay.calls.recall.tokenizer import terms_of
from toolbay.schemas.settings.tools import RecallSettings

_STEP_CHARS = 256 * 1024
_ADDED_AT_ONCE = 32
# Trimming reads the size of every event, so the index may run a little over before it is trimmed.
_SLACK = 1.25


class Indexer:
    """Indexes on the event loop, a passage at a time. A thread would hold the GIL longer at a stretch."""

    def __init__(self, index: Index, settings: RecallSettings) -> None:
        self._index = index
        self._max_chars = settings.max_session_mb << 20
        self._lock = asyncio.Lock()

    async def catch_up(self, session_id: str, history: CallHistory) -> Coverage:
        """Index a session's new calls. A cancelled attempt keeps its progress."""
        coverage = await self._index.coverage(session_id)
        sizes = await history.latest(coverage.last, self._max_chars)
        has_gap = bool(sizes) and sizes[0][0] > coverage.last + 1
        if has_gap or coverage.chars + sum(size for _, size in sizes) > self._max_chars * _SLACK:
            sizes = await history.latest(coverage.after, self._max_chars)
            after = sizes[0][0] - 1
            kept = sum(size for seq, size in sizes if seq <= coverage.last)
            coverage = Coverage(after, max(after, coverage.last), kept)
            await self._index.cover(session_id, coverage)
        for last, chars in _steps([(seq, size) for seq, size in sizes if seq > coverage.last]):
            found = _passages(await history.between(coverage.last, last))
            while await self._add_batch(session_id, found):
                pass
            coverage = Coverage(coverage.after, last, coverage.chars + chars)
            await self._index.cover(session_id, coverage)
        return coverage

    async def _add_batch(self, session_id: str, found: Iterator[Passage]) -> bool:
        """Index one batch. Sessions take turns, so many at once slow other calls no more than one does."""
        batch = []
        async with self._lock:
            for passage in itertools.islice(found, _ADDED_AT_ONCE):
                batch.append(passage)
                await asyncio.sleep(0)
            if batch:
                await self._index.add(session_id, batch)
        return len(batch) == _ADDED_AT_ONCE


def _steps(sizes: list[tuple[int, int]]) -> Iterator[tuple[int, int]]:
    """Group events into runs that are read at once, and yield each run's last seq and size."""
    chars = 0
    for seq, size in sizes:
        chars += size
        if chars >= _STEP_CHARS or seq == sizes[-1][0]:
            yield seq, chars
            chars = 0


def _passages(calls: list[PastCall]) -> Iterator[Passage]:
    for call, part in itertools.product(calls, Part):
        text = "" if call.is_recalling else call.text(part)
        for number, (start, end) in enumerate(itertools.islice(passages(text), MAX_PASSAGES)):
            yield Passage(Place(call.seq, part, number), call.tool, terms_of(text[start:end]))
