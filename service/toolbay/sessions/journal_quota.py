"""Counts the space that a tenant's journals take, enforces its quota, and deletes journals."""

import math
import time
from datetime import datetime

from sqlalchemy import Connection, func, select, update

from toolbay.access.tenants import LiveTenant
from toolbay.core.errors import Code, Problem
from toolbay.core.types import Output, Page
from toolbay.schemas.records import SessionRecord
from toolbay.schemas.sessions import SessionState
from toolbay.store.database import Database
from toolbay.store.journal_reader import delete_events
from toolbay.store.reserve import Room
from toolbay.store.tables import claims, sessions

_RECOUNT_S = 30
"""The in-memory count misses what other replicas add and what expires, so it is redone this often."""
_RECOUNT_WHEN_FULL_S = 1


class Journal(Output):
    session_id: str
    """The session that it belongs to."""
    events: int
    """How many it has."""
    size_bytes: int
    """About how much space they take."""
    deleted_at: datetime | None
    """When its session was deleted. Until then the journal can't be."""


class JournalPage(Page):
    items: list[Journal]
    """Oldest first."""


class JournalQuota:
    def __init__(self, database: Database) -> None:
        self.database = database

    async def require_room(self, tenant: LiveTenant) -> None:
        """Refuse more work if the store's disk or the tenant's quota is full."""
        await self.database.require_room(Room.EVERYTHING)
        if (limit_mb := tenant.record.quota.journal_limit_mb) is None:
            return
        if time.monotonic() - tenant.counted_at > (_RECOUNT_WHEN_FULL_S if tenant.is_full else _RECOUNT_S):
            await self.count(tenant)
        if tenant.is_full:
            raise Problem(
                Code.QUOTA_EXCEEDED,
                f"This tenant's quota is {limit_mb} MiB of journals, and they take "
                f"{tenant.journal_bytes >> 20}. GET /v1/journals lists them, and DELETE "
                "/v1/sessions/{session_id}/events removes that of a deleted session. Until then a session's "
                "files can still be downloaded or forked.",
            )

    async def count(self, tenant: LiveTenant) -> int:
        """Count the bytes of a tenant's journals, including the results stored for idempotency keys."""

        def add_up(connection: Connection) -> int:
            own = sessions.c.tenant == tenant.name
            of_events = select(func.sum(sessions.c.journal_bytes)).where(own)
            is_kept = claims.c.scope.in_(select(sessions.c.id).where(own))
            of_results = select(func.sum(func.length(claims.c.result))).where(is_kept)
            return int((connection.scalar(of_events) or 0) + (connection.scalar(of_results) or 0))

        before, tenant.counted_at = tenant.journal_bytes, time.monotonic()
        stored = await self.database.run(add_up)
        tenant.journal_bytes = stored + max(tenant.journal_bytes - before, 0)
        return stored

    async def page(self, tenant: str, cursor: str | None, limit: int) -> JournalPage:
        columns = (sessions.c[name] for name in ("id", "state", "changed_at", "journal_seq", "journal_bytes"))
        statement = select(*columns).where(sessions.c.tenant == tenant, sessions.c.id > (cursor or ""))
        rows = await self.database.fetch(statement.order_by(sessions.c.id).limit(limit + 1))
        items = [
            Journal(
                session_id=row["id"],
                events=row["journal_seq"],
                size_bytes=row["journal_bytes"],
                deleted_at=row["changed_at"] if row["state"] == SessionState.DELETED else None,
            )
            for row in rows[:limit]
        ]
        return JournalPage(items=items, next_cursor=items[-1].session_id if len(rows) > limit else None)

    async def delete(self, record: SessionRecord, tenant: LiveTenant) -> None:
        """Delete a journal. The session's row stays, hidden, so that the sweep recognises its sandbox."""
        if record.state is not SessionState.DELETED:
            raise Problem(Code.PROTECTED, "A journal stays as long as its session. Delete the session first.")
        await delete_events(self.database, record.id)
        await self.database.execute(update(sessions).where(sessions.c.id == record.id).values(tenant=""))
        tenant.counted_at = -math.inf
