"""Pages, follows and verifies journals."""

import asyncio
import contextlib
import json
import sys
import time
import weakref
from collections.abc import AsyncIterator, Container
from datetime import datetime
from functools import partial
from typing import Any, NamedTuple

from sqlalchemy import Connection, bindparam, delete, select

from toolbay.core.buffers import MAX_BUFFERED_BYTES, request_buffers
from toolbay.core.pacing import SLICE, pause
from toolbay.core.types import MAX_PAGE_ITEMS
from toolbay.schemas.events import EventType, Verification, check
from toolbay.store.database import Database
from toolbay.store.journal_writer import JournalWriter
from toolbay.store.tables import approvals, events, sessions

MAX_PAGE_CHARS = 4 * 1024 * 1024

_ROWS_AT_FIRST, _ROWS_AT_ONCE = 3, 16
"""PostgreSQL sends all that a query finds, wanted or not, and one event may take megabytes."""
_LINES_PER_PAUSE = 32
_HEADROOM_BYTES = MAX_BUFFERED_BYTES // 2
"""Streams wait with large events until this much of the tenant's memory is free, so that its calls go on."""
_ROOM_POLL_S = 0.25
_LINES = (
    select(events.c.seq, events.c.line)
    .where(events.c.session_id == bindparam("session"), events.c.seq > bindparam("after"))
    .order_by(events.c.seq)
    .limit(bindparam("rows"))
)

_EVENTS_AT_ONCE = 512
_EVENTS_IN_STATEMENT = 8
"""One event may take megabytes."""
_STEP_S = 0.01


class Line(NamedTuple):
    seq: int
    text: str


_Update = tuple[list[Line], bool, bool]
"""A page, whether there is more, and whether the session has been deleted."""


class JournalReader:
    def __init__(self, database: Database, writer: JournalWriter) -> None:
        self._database = database
        self._writer = writer
        self._last_update: tuple[object, _Update] | None = None

    async def page(
        self, session_id: str, after: int, limit: int = MAX_PAGE_ITEMS, max_chars: int = MAX_PAGE_CHARS
    ) -> tuple[list[Line], bool]:
        """Read the events after `after`, and whether there are more. A page of large events is shorter."""
        async with _read_lock():
            return await self._database.run(partial(_read, session_id, after, limit, max_chars))

    async def length(self, session_id: str) -> int:
        rows = await self._database.fetch(select(sessions.c.journal_seq).where(sessions.c.id == session_id))
        return int(rows[0]["journal_seq"]) if rows else 0

    async def approved_for_others(self, session_id: str, key_id: str) -> set[str]:
        """Find the ids of the calls that other keys made with an approval."""
        rows = await self._database.fetch(
            select(approvals.c.call_id).where(
                approvals.c.session_id == session_id,
                approvals.c.state == "approved",
                approvals.c.asked_by["key_id"].as_string() != key_id,
            )
        )
        return {row["call_id"] for row in rows}

    def all(self, session_id: str, after: int = 0) -> AsyncIterator[Line]:
        return self._stream(session_id, after, is_following=False)

    def follow(self, session_id: str, after: int) -> AsyncIterator[Line]:
        """Yield past events and then new ones, until the session has been deleted."""
        return self._stream(session_id, after, is_following=True)

    async def _stream(self, session_id: str, after: int, *, is_following: bool) -> AsyncIterator[Line]:
        """Yield lines page by page. A page counts toward the tenant's memory until it is consumed."""
        buffers = request_buffers.get(None)
        while True:
            # Taken before the reading, so that no commit can fall between the two.
            grown = self._writer.growth(session_id)
            lines, more, has_ended = await self._poll(session_id, after, grown if is_following else None)
            size = sum(sys.getsizeof(line.text) for line in lines)
            if buffers and size > 2 * SLICE and not buffers.has_room(_HEADROOM_BYTES):
                del lines
                while not buffers.has_room(_HEADROOM_BYTES):  # noqa: ASYNC110
                    await asyncio.sleep(_ROOM_POLL_S)
                continue
            if buffers:
                buffers.add(size)
            for index in range(len(lines)):
                if index % _LINES_PER_PAUSE == _LINES_PER_PAUSE - 1:
                    await pause()
                yield lines[index]
                after = lines[index].seq
            del lines
            if buffers:
                buffers.add(-size)
            if not more:
                if has_ended or not is_following:
                    return
                await grown.wait()

    async def _poll(self, session_id: str, after: int, grown: asyncio.Event | None) -> _Update:
        """Read the next page. Followers wake together and ask the same, so the last answer is cached."""

        def read(connection: Connection) -> _Update:
            state = connection.scalar(select(sessions.c.state).where(sessions.c.id == session_id))
            lines, more = _read(session_id, after, MAX_PAGE_ITEMS, SLICE, connection)
            return lines, more, state in (None, "deleted")

        async with _read_lock():
            await pause()
            if grown is None:
                return await self._database.run(read)
            asked = weakref.ref(grown), after
            if self._last_update is None or self._last_update[0] != asked:
                self._last_update = asked, await self._database.run(read)
            return self._last_update[1]

    async def verify(self, session_id: str) -> Verification:
        (head,) = await self._database.fetch(
            select(sessions.c.journal_seq, sessions.c.journal_hash).where(sessions.c.id == session_id)
        )
        count, digest, fault = 0, None, None
        async for line in self.all(session_id):
            try:
                found = check(line.text, session_id, count + 1, digest)
                if count + 1 == head["journal_seq"] and found != head["journal_hash"]:
                    raise ValueError("it is not the last event that the session recorded")
            except ValueError as error:
                fault = f"Event {count + 1} is not sound: {error}."
                break
            count, digest = count + 1, found
        if fault is None and count < head["journal_seq"]:
            fault = f"The events from {count + 1} to {head['journal_seq']} are missing."
        return Verification(valid=fault is None, events=count, head_hash=digest, fault=fault)

    async def unfinished(self, session_id: str, call_id: str) -> dict[str, Any] | None:
        """Find the event that started a call, if none has finished it."""
        statement = select(events.c.session_id, events.c.line).where(events.c.call_id == call_id)
        rows = await self._database.fetch(statement)
        found = {
            event["type"]: event
            for row in rows
            if row["session_id"] == session_id
            for event in [json.loads(row["line"])]
        }
        return None if EventType.CALL_FINISHED in found else found.get(EventType.CALL_STARTED)


def _read_lock() -> contextlib.AbstractAsyncContextManager[Any]:
    buffers = request_buffers.get(None)
    return buffers.account.reading if buffers else contextlib.nullcontext()


def _read(
    session_id: str, after: int, limit: int, max_chars: int, connection: Connection
) -> tuple[list[Line], bool]:
    lines: list[Line] = []
    size, rows_at_once = 0, _ROWS_AT_FIRST
    while True:
        count = len(lines)
        values = {"session": session_id, "after": lines[-1].seq if lines else after, "rows": rows_at_once}
        with connection.execute(_LINES, values) as rows:
            for seq, text in rows:
                if len(lines) == limit or size > max_chars:
                    return lines, True
                lines.append(Line(seq, text))
                size += len(text)
        if len(lines) - count < rows_at_once:
            return lines, False
        rows_at_once = _ROWS_AT_ONCE


async def purge_journals(database: Database, deleted_before: datetime, sandboxes: Container[str]) -> None:
    """Delete expired journals. A session's record goes last, so that a crash loses track of nothing.

    A session stays while it has one of `sandboxes`: its record is the proof that this may be removed.
    """
    ended = select(sessions.c.id, sessions.c.sandbox).where(
        sessions.c.state == "deleted", sessions.c.changed_at <= deleted_before
    )
    for row in await database.fetch(ended):
        if row["sandbox"] in sandboxes:
            continue
        await delete_events(database, row["id"])
        await database.execute(delete(sessions).where(sessions.c.id == row["id"]), is_synced=False)


async def delete_events(database: Database, session_id: str) -> None:
    """Delete a session's events and approvals in small transactions, so that calls are not delayed."""
    own = events.c.session_id == session_id
    oldest = select(events.c.seq).where(own).order_by(events.c.seq).limit(_EVENTS_AT_ONCE)

    def delete_some(connection: Connection) -> bool:
        deadline = time.monotonic() + _STEP_S
        found = connection.scalars(oldest).all()
        for last in [*found[_EVENTS_IN_STATEMENT - 1 : -1 : _EVENTS_IN_STATEMENT], *found[-1:]]:
            connection.execute(delete(events).where(own, events.c.seq <= last))
            if time.monotonic() > deadline:
                break
        return bool(found)

    while await database.run(delete_some):
        pass
    await database.execute(delete(approvals).where(approvals.c.session_id == session_id), is_synced=False)
