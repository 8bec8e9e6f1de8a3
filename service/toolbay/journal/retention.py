"""Deletes the journals of sessions that ended long ago."""

import time
from collections.abc import Container
from datetime import datetime

from sqlalchemy import Connection, delete, select

from toolbay.store.database import Database
from toolbay.store.tables import approvals, events, sessions

_EVENTS_AT_ONCE = 512
_EVENTS_IN_STATEMENT = 8
"""One event may take megabytes."""
_STEP_S = 0.01


async def purge_journals(database: Database, deleted_before: datetime, sandboxes: Container[str]) -> None:
    """The record goes last, so that a crash loses track of nothing.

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
    """In small transactions, so that calls are not held up."""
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
