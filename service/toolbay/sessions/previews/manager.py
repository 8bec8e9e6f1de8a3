"""Makes, finds and revokes previews."""

import os
from collections.abc import Collection
from dataclasses import dataclass, field
from datetime import timedelta

from toolbay.access.keys import Keys
from toolbay.access.vault import Vault
from toolbay.core.cluster import session_moved
from toolbay.core.errors import Code, Problem
from toolbay.core.rights import Caller
from toolbay.core.types import new_id, now
from toolbay.schemas.events import Actor, EventType
from toolbay.schemas.previews import PreviewRecord, PreviewRequest
from toolbay.schemas.settings.network import PreviewSettings
from toolbay.sessions.previews.hosts import Hosts
from toolbay.sessions.previews.traffic import PreviewLimiter, TrafficCounter
from toolbay.sessions.session import LiveSession
from toolbay.sessions.table import SessionTable
from toolbay.store import tables
from toolbay.store.database import Database
from toolbay.store.rows import Rows

MAX_PREVIEWS = 100
"""For each session."""

_SIGNING_KEY_BYTES = 32


@dataclass(frozen=True, eq=False)
class LivePreview:
    record: PreviewRecord
    label: str
    traffic: TrafficCounter


@dataclass(eq=False)
class Previews:
    """The live previews, in memory, so that a revocation applies from the very next byte."""

    _settings: PreviewSettings
    hosts: Hosts
    _rows: Rows[PreviewRecord]
    _sessions: SessionTable
    _keys: Keys
    _by_label: dict[str, LivePreview] = field(default_factory=dict)
    _limiters: dict[str, PreviewLimiter] = field(default_factory=dict)

    @classmethod
    async def open(
        cls, settings: PreviewSettings, database: Database, vault: Vault, sessions: SessionTable, keys: Keys
    ) -> "Previews":
        sealed = await database.get_or_set(
            "preview_signing_key", vault.seal(os.urandom(_SIGNING_KEY_BYTES)).hex()
        )
        rows = Rows(database, tables.previews, PreviewRecord)
        previews = cls(settings, Hosts(settings, vault.open(bytes.fromhex(sealed))), rows, sessions, keys)
        await rows.remove_where(rows.c.expires_at <= now())
        await previews.reload(None)
        return previews

    async def reload(self, ids: Collection[str] | None) -> None:
        known = {it.record.id: it for it in self._by_label.values() if ids is None or it.record.id in ids}
        stored = {record.id: record for record in await self._rows.load_each(self._rows.c.id, ids)}
        for id_ in known.keys() - stored.keys():
            self._by_label.pop(known[id_].label, None)
        for id_ in stored.keys() - known.keys():
            self._register(stored[id_])

    async def create(self, caller: Caller, session: LiveSession, request: PreviewRequest) -> LivePreview:
        await self._forget_ended()
        session.require_usable()
        _require_allowed(session)
        if session.journal.is_full:
            raise Problem(Code.JOURNAL_FULL, "This session's journal is full, so it gets no more previews.")
        if len(self.of(session)) >= MAX_PREVIEWS:
            raise Problem(Code.QUOTA_EXCEEDED, f"A session has at most {MAX_PREVIEWS} previews. Revoke one.")
        created_at = now()
        expires_at = created_at + timedelta(seconds=request.expires_in_s)
        record = PreviewRecord(
            id=new_id("pre"),
            session_id=session.id,
            port=request.port,
            rewrite_host=request.rewrite_host,
            made_by=caller.key_id,
            created_at=created_at,
            expires_at=min(expires_at, caller.expires_at or expires_at),
        )
        # Listed before it is stored, so that racing requests can't exceed the limit.
        preview = self._register(record)
        data = {name: getattr(record, name) for name in ("id", "port", "rewrite_host", "expires_at")}
        try:
            await session.journal.append(
                EventType.PREVIEW_CREATED, data, actor=Actor.of(caller), also=[self._rows.adding(record)]
            )
        except Problem:
            self._by_label.pop(preview.label, None)
            raise
        return preview

    def of(self, session: LiveSession) -> list[LivePreview]:
        """List a session's live previews, oldest first."""
        own = (it for it in self._by_label.values() if it.record.session_id == session.id)
        return sorted((it for it in own if not self._has_ended(it.record)), key=lambda it: it.record.id)

    async def revoke(self, caller: Caller, session: LiveSession, preview_id: str) -> None:
        preview = next((it for it in self.of(session) if it.record.id == preview_id), None)
        if preview is None:
            raise Problem(Code.PREVIEW_NOT_FOUND, f"There is no preview {preview_id}.")
        record = self._by_label.pop(preview.label).record
        preview.traffic.report(session)
        try:
            await session.journal.append(
                EventType.PREVIEW_REVOKED,
                {"id": record.id, "port": record.port},
                actor=Actor.of(caller),
                also=[self._rows.removing(record)],
            )
        except Problem:
            # It would be back after a restart, so the caller has to be able to try again.
            self._by_label[preview.label] = preview
            raise

    def find(self, label: str) -> LivePreview:
        """Find the preview that a visitor's host name refers to."""
        if (expires_at := self.hosts.expiry_of(label)) is None:
            raise Problem(Code.PREVIEW_NOT_FOUND, "There is no preview at this address. Check the link.")
        if (preview := self._by_label.get(label)) is None:
            raise _expired() if expires_at <= now() else _revoked()
        return preview

    def session_of(self, preview: LivePreview) -> LiveSession:
        """Get a preview's session. Raises a Problem, worded for a visitor, if it can't be used now."""
        record = preview.record
        if record.expires_at <= now():
            raise _expired()
        if preview.label not in self._by_label or self._has_ended(record):
            raise _revoked()
        if (session := self._sessions.owned.get(record.session_id)) is None:
            raise session_moved()
        _require_allowed(session)
        return session

    def limiter(self, session: LiveSession) -> PreviewLimiter:
        if session.id not in self._limiters:
            self._limiters[session.id] = PreviewLimiter(self._settings, session.record.spec.limits.pids)
        return self._limiters[session.id]

    def _register(self, record: PreviewRecord) -> LivePreview:
        label = self.hosts.label_of(record)
        preview = self._by_label[label] = LivePreview(record, label, TrafficCounter(record))
        return preview

    def _has_ended(self, record: PreviewRecord) -> bool:
        return (
            record.expires_at <= now()
            or record.session_id not in self._sessions
            or not self._keys.exists(record.made_by)
        )

    async def _forget_ended(self) -> None:
        ended = [preview for preview in self._by_label.values() if self._has_ended(preview.record)]
        for preview in ended:
            del self._by_label[preview.label]
        for session_id in self._limiters.keys() - self._sessions.owned.keys():
            del self._limiters[session_id]
        await self._rows.remove(*(preview.record for preview in ended))


def _require_allowed(session: LiveSession) -> None:
    if not session.tenant.record.quota.allow_previews:
        raise Problem(Code.NOT_ALLOWED, "This tenant may not have previews: its `allow_previews` is off.")


def _expired() -> Problem:
    return Problem(Code.PREVIEW_EXPIRED, "This preview has expired. Ask for a new link.")


def _revoked() -> Problem:
    return Problem(Code.PREVIEW_REVOKED, "This preview was revoked, or its session was deleted.")
