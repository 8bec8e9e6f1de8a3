"""Assigns sessions to replicas. A session's row names its owner, and only the owner's commits succeed."""

import asyncio
import contextlib
import logging
import random
from collections.abc import Collection
from dataclasses import dataclass, field

from sqlalchemy import delete, exists, or_, update

from toolbay.access.keys import Keys
from toolbay.access.tenants import Tenants
from toolbay.core.errors import Problem
from toolbay.schemas.records import SessionRecord
from toolbay.schemas.sessions import SessionState
from toolbay.sessions.deps import PendingApprovals, SessionDeps
from toolbay.sessions.session import LiveSession
from toolbay.sessions.table import SessionTable
from toolbay.store.database import Database
from toolbay.store.tables import replicas, sessions

logger = logging.getLogger(__name__)

_POLL_S = 1.0
_ADOPTED_AT_ONCE = 100
_HANDOVER_S = 0.05


@dataclass(eq=False)
class Leases:
    _deps: SessionDeps
    _table: SessionTable
    _database: Database
    _tenants: Tenants
    _keys: Keys
    _approvals: PendingApprovals
    _ownership_lock: asyncio.Lock = field(default_factory=asyncio.Lock)
    """Held while a session changes owner, so that a stale row is not taken for a new one."""
    is_leaving: bool = False

    def is_orphan(self, record: SessionRecord) -> bool:
        """Whether a remote session lacks a live owner, which may be this replica before a lost lease."""
        return record.owner not in self._deps.cluster.urls

    async def reload(self, ids: Collection[str] | None) -> None:
        rows = self._deps.rows
        async with self._ownership_lock:
            found = await rows.load_each(rows.c.id, ids, rows.c.state != SessionState.DELETED)
            for id_ in {*(self._table.remote if ids is None else ids)} - {record.id for record in found}:
                self._table.remote.pop(id_, None)
            for record in found:
                if record.id in self._table.owned and record.owner != self._deps.cluster.id:
                    await self._release(self._table.owned[record.id])
                if record.id not in self._table.owned:
                    self._table.remote[record.id] = record

    async def adopt(self, session_id: str) -> None:
        """Take over a session whose owner has no lease, unless another replica is quicker."""
        await asyncio.shield(self._deps.tasks.spawn(self._adopt(session_id), expected=Problem))

    async def keep_adopting(self) -> None:
        """Adopt ownerless sessions that nobody calls, since they have deadlines. Replicas pick at random."""
        while True:
            await asyncio.sleep(_POLL_S)
            orphans = [id_ for id_, record in self._table.remote.items() if self.is_orphan(record)]
            with contextlib.suppress(Problem):
                for session_id in random.sample(orphans, min(len(orphans), _ADOPTED_AT_ONCE)):
                    await self._adopt(session_id)

    async def drop_all(self) -> None:
        """Release every session after losing the lease. Calls run on, for the next owner to collect."""
        for closing in [self._release(session) for session in list(self._table.owned.values())]:
            await closing

    async def hand_over(self) -> None:
        """Release each session at shutdown, as soon as it has no running call."""
        self.is_leaving = True
        while True:
            for session in list(self._table.owned.values()):
                with contextlib.suppress(Problem):
                    async with self._ownership_lock:
                        if self._table.owned.get(session.id) is session and _is_quiescent(session):
                            await self._release(session)
                            is_own = sessions.c.id == session.id, sessions.c.owner == self._deps.cluster.id
                            await self._database.execute(update(sessions).where(*is_own).values(owner=None))
            await asyncio.sleep(_HANDOVER_S)

    async def _adopt(self, session_id: str) -> None:
        me, rows = self._deps.cluster.id, self._deps.rows
        has_no_owner = or_(sessions.c.owner == me, ~exists().where(replicas.c.id == sessions.c.owner))
        is_free = sessions.c.id == session_id, has_no_owner, sessions.c.state != SessionState.DELETED
        async with self._ownership_lock:
            self._deps.cluster.require_lease()
            if session_id not in self._table.remote or self.is_leaving:
                return
            await self._database.execute(
                # The sandbox of a half-created session is left to the sweep.
                delete(sessions).where(*is_free, sessions.c.state == SessionState.CREATING),
                update(sessions).where(*is_free).values(owner=me),
            )
            found = await rows.load(rows.c.id == session_id, rows.c.state != SessionState.DELETED)
            if not found:
                del self._table.remote[session_id]
            elif (record := found[0]).owner != me:
                self._table.remote[session_id] = record
            else:
                await self._approvals.withdraw_stored(session_id)
                await self._keys.reload_meters(session_id)
                self._deps.cluster.require_lease()
                session = self._table.owned[session_id] = LiveSession(
                    record, self._tenants[record.tenant], self._deps
                )
                del self._table.remote[session_id]
                logger.info("Took over a session", extra={"session_id": session_id})
                session.restart_soon()

    def _release(self, session: LiveSession) -> asyncio.Task[None]:
        """Cut a session off from the store and its sandbox. The task ends when its channel is closed."""
        del self._table.owned[session.id]
        if session.record.state is not SessionState.DELETED:
            self._table.remote[session.id] = session.record
        session.release()
        self._approvals.withdraw(session.id)
        return self._deps.tasks.spawn(session.link.close(patience_s=0))


def _is_quiescent(session: LiveSession) -> bool:
    is_saved = session.journal.saving is None or session.journal.saving.done()
    return is_saved and session.journal.has_begun and not (session.calls.is_busy or session.lock.locked())
