"""Which session an MCP request works in: one that was given, one that it names, or its connection's own.

Nothing of a connection is kept in memory. Its session is found by a label, so it outlives a restart.
"""

import asyncio
import hashlib
from dataclasses import dataclass
from datetime import timedelta

from toolbay.access.idempotency import fingerprint_of
from toolbay.core.errors import Code, Problem
from toolbay.core.rights import Caller, Right
from toolbay.policy.presets import Preset
from toolbay.schemas.events import Actor
from toolbay.schemas.records import IdempotencyRecord
from toolbay.schemas.results import CallWarning
from toolbay.schemas.sessions import SessionRequest, SessionState, SessionUpdate
from toolbay.server.service import Service
from toolbay.sessions.manager import creation_scope
from toolbay.sessions.mcp_labels import KEY_LABEL, LABEL, NAME_LABEL, has_lease, label_of
from toolbay.sessions.session import LiveSession

_RENEWALS_PER_LEASE = 24
_MAX_NAMED = 5
_UNBOUND = (
    "Nothing was run: this request has no MCP connection, so Toolbay can't tell its sandbox from another "
    "client's. Add name=SOME-NAME to the query of the MCP server's URL, as in /mcp?name=my-project, for a "
    "sandbox of that name, or session_id=ID for a session that exists."
)
_REPLACED = "The earlier sandbox is gone, with its files and processes. This call ran in a new one."
_USE_A_NAME = "With name=SOME-NAME in the URL (--name), every connection gets the same sandbox."


@dataclass(frozen=True, kw_only=True)
class Binding:
    service: Service
    caller: Caller
    session_id: str | None
    """The session that was given."""
    name: str | None
    """Stands for the same session whenever this key gives it."""
    connection: str | None
    """The `Mcp-Session-Id`. From 2026-07-28 on the protocol has none."""
    image: str | None
    preset: Preset | None

    @property
    def needs_connection(self) -> bool:
        """Whether only a connection can say which session is meant."""
        return self.session_id is None and self.name is None

    @property
    def label(self) -> str:
        """The session's label. It differs by key, so no key can enter another's by name or connection."""
        own = f"name\n{self.name}" if self.name else self.connection or ""
        return hashlib.sha256(f"{self.caller.key_id}\n{own}".encode()).hexdigest()[:32]

    def find(self) -> LiveSession | None:
        """Find the session, or None if it is yet to be made. Raises a Problem if it contradicts the URL."""
        if self.session_id is not None:
            return self.service.sessions.find(self.caller, self.session_id)
        session = next((one for one in self._bound() if one.record.state is not SessionState.LOST), None)
        if session is not None and self.name is not None:
            spec = session.record.spec
            if self.image not in (None, spec.image) or self.preset not in (None, spec.preset):
                raise Problem(
                    Code.INVALID_REQUEST,
                    f"The session named {self.name} has another image or preset. Leave those out, choose "
                    f"another name, or delete {session.id}.",
                )
        return session

    async def take(self) -> tuple[LiveSession, list[CallWarning]]:
        """Get or create the session for a call, with warnings for the model if no call has run in it yet."""
        if self.needs_connection and self.connection is None:
            raise Problem(Code.INVALID_REQUEST, _UNBOUND)
        session, is_replacement = self.find(), False
        if session is None:
            self.caller.require(Right.WRITE)
            # Work that is cancelled half-way would leave a session that nobody asks about again.
            creation = self.service.tasks.spawn(self._create(), expected=Problem)
            session, is_replacement = await asyncio.shield(creation)
        else:
            await self.renew(session)
        is_new = self.session_id is None and session.meter.calls == 0
        return session, await self._warnings(is_replacement) if is_new else []

    async def renew(self, session: LiveSession) -> None:
        """Extend a session's lease, if it has one. Only now and then, since that is a write."""
        record, lifetimes = session.record, self.service.settings.lifetimes
        if not has_lease(record.spec):
            return
        end = lifetimes.end(record.created_at, lifetimes.mcp_lease_s)
        step = timedelta(seconds=lifetimes.mcp_lease_s / _RENEWALS_PER_LEASE)
        if end and record.expires_at and end - record.expires_at > step:
            update = SessionUpdate(max_lifetime_s=lifetimes.mcp_lease_s)
            await self.service.sessions.update(session, update, Actor.of(self.caller))

    async def end(self) -> None:
        """Release the connection's own session. One that was given or named is not the connection's."""
        if self.needs_connection:
            self.caller.require(Right.WRITE)
            # A client that leaves does not always wait for the answer.
            await asyncio.shield(self.service.tasks.spawn(self._end(), expected=Problem))

    async def has_ended(self) -> bool:
        if not self.needs_connection or self.connection is None:
            return False
        return await self.service.idempotency.is_used(*self._end_marker)

    @property
    def _end_marker(self) -> tuple[str, str]:
        return creation_scope(self.caller.tenant), f"mcp\n{self.label}\nended"

    def _bound(self) -> list[LiveSession]:
        label = self.label
        return [
            session
            for session in self.service.sessions.owned(self.caller.tenant)
            if label_of(session.record.spec) == label and session.record.state is not SessionState.CREATING
        ]

    async def _create(self) -> tuple[LiveSession, bool]:
        """Create the session. Racing first calls share an idempotency key, which names the one before."""
        sessions, last = self.service.sessions, ""
        request = SessionRequest(
            image=self.image,
            preset=self.preset or Preset.ALL,
            labels={LABEL: self.label}
            | ({NAME_LABEL: self.name} if self.name else {KEY_LABEL: self.caller.key_id}),
            max_lifetime_s=None if self.name else self.service.settings.lifetimes.mcp_lease_s,
        )
        while True:
            try:
                made = await sessions.create(self.caller, request, f"mcp\n{fingerprint_of(request)}\n{last}")
            except Problem as problem:
                raise await self._with_advice(problem) from None
            if await self.has_ended():
                await self._release_all()
                return sessions.find(self.caller, made.id), False
            for session in self._bound():
                if session.id == made.id and session.record.state is not SessionState.LOST:
                    return session, bool(last)
            last = made.id

    async def _with_advice(self, problem: Problem) -> Problem:
        """Add advice to a quota error, since the sessions of earlier connections may be what fills it."""
        if not (problem.has(Code.QUOTA_EXCEEDED) and (kept := await self._other_sessions())):
            return problem
        return Problem(
            Code.QUOTA_EXCEEDED,
            f"No sandbox could be made. {problem.detail} Other MCP connections of this key left changes in "
            f"{', '.join(kept[:_MAX_NAMED])} (the latest first). The user can delete one with `toolbay "
            f"sessions delete ID`, or go on in one {_how_to_reach('ID')}. {_USE_A_NAME}",
        )

    async def _warnings(self, is_replacement: bool) -> list[CallWarning]:
        warnings, ended = [], (SessionState.DELETED, SessionState.LOST)
        if is_replacement or await self.service.sessions.labelled(
            self.caller.tenant, LABEL, self.label, *ended
        ):
            warnings.append(CallWarning(code="session_replaced", message=_REPLACED))
        if kept := await self._other_sessions():
            message = (
                "This sandbox is new, and started empty. Files from an earlier connection are not here; the "
                f"latest are kept in the session {kept[0]}. The user can get back to it "
                f"{_how_to_reach(kept[0])}. {_USE_A_NAME}"
            )
            warnings.append(CallWarning(code="session_new", message=message))
        return warnings

    async def _other_sessions(self) -> list[str]:
        """List the changed sessions of the key's other connections, last used first.

        A host may reconnect without ending its connection, so those that may be in use count too.
        """
        caller, states = self.caller, (SessionState.RUNNING, SessionState.STOPPED)
        records = await self.service.sessions.labelled(caller.tenant, KEY_LABEL, caller.key_id, *states)
        kept = (it for it in records if not it.is_unchanged and label_of(it.spec) not in (None, self.label))
        return [record.id for record in sorted(kept, key=lambda it: it.active_at, reverse=True)]

    async def _end(self) -> None:
        scope, key = self._end_marker
        await self.service.idempotency.store(IdempotencyRecord(scope=scope, key=key, fingerprint=""))
        await self._release_all()

    async def _release_all(self) -> None:
        """Delete a session only if it is certain to contain no work. Any other lasts for its lease."""
        sessions, actor = self.service.sessions, Actor.of(self.caller)
        for session in self._bound():
            record = session.record
            if record.is_unchanged and record.state is not SessionState.DELETED:
                await sessions.delete(session, "Its MCP connection ended, with nothing changed.", actor)
            elif record.state in (SessionState.RUNNING, SessionState.STOPPED):
                labels = record.spec.labels | {LABEL: "ended"}
                await sessions.update(session, SessionUpdate(labels=labels), actor)


def _how_to_reach(session_id: str) -> str:
    return f"with session_id={session_id} in the MCP server's URL (--session for `toolbay mcp`)"
