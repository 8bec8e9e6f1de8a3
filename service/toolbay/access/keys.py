"""API keys and session tokens. Only their hashes are kept."""

import asyncio
import hashlib
import secrets
from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from typing import Self

from toolbay.core.errors import Code, Problem
from toolbay.core.interrupts import Alarms, Interrupt
from toolbay.core.rights import Caller, Right, Role
from toolbay.core.types import new_id, now
from toolbay.policy.budgets import Meter
from toolbay.schemas.access import DEFAULT_TENANT, Key, KeyRequest, NewKey, TokenRequest
from toolbay.schemas.records import KeyRecord
from toolbay.store.rows import Rows
from toolbay.store.statements import Change

FIRST_KEY_ID = "key_first"
MAX_KEYS = 1000
"""For each tenant."""
MAX_TOKENS = 100
"""For each key in each session."""


def new_secret(prefix: str = "tbk") -> str:
    return f"{prefix}_{secrets.token_urlsafe(32)}"


def _hash(secret: str) -> str:
    # A fast hash is enough for 256 random bits.
    return hashlib.sha256(secret.encode()).hexdigest()


@dataclass
class _LiveKey:
    record: KeyRecord
    caller: Caller
    meter: Meter | None
    on_revoke: set[Callable[[], None]] = field(default_factory=set)

    def view(self) -> Key:
        return Key.model_validate(self.record, from_attributes=True)


class _WhileValid(Interrupt):
    def __init__(self, key: _LiveKey, alarms: Alarms) -> None:
        self._key = key
        self._alarms = alarms

    def __enter__(self) -> Self:
        if (expires_at := self._key.record.expires_at) is not None:
            if (left_s := (expires_at - now()).total_seconds()) <= 0:
                raise _invalid_key()
            self._alarms.set(left_s, self._end)
        self._key.on_revoke.add(self._end)
        return super().__enter__()

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        self._key.on_revoke.discard(self._end)
        self._alarms.clear(self._end)
        super().__exit__(kind)

    def _end(self) -> None:
        if asyncio.current_task() is not self._task:
            self.fire(_invalid_key())


class Keys:
    """All keys and tokens. Answers from memory, so that a revocation applies from the very next request."""

    def __init__(self, rows: Rows[KeyRecord]) -> None:
        self._rows = rows
        self._by_id: dict[str, _LiveKey] = {}
        self._by_hash: dict[str, _LiveKey] = {}
        self._expiries = Alarms()

    async def open(self, first_key: str) -> None:
        """Load the keys. The first key comes from the settings at each start, and is never stored."""
        for record in await self._rows.load():
            self._register(record)
        self._register(
            KeyRecord(
                id=FIRST_KEY_ID,
                hash=_hash(first_key),
                tenant=DEFAULT_TENANT,
                role=Role.OWNER,
                rights=list(Right),
                name="operator",
            )
        )

    async def reload(self, ids: Collection[str] | None) -> None:
        """Load what other replicas have made and revoked."""
        known = {*(self._by_id if ids is None else ids)} - {FIRST_KEY_ID}
        stored = {record.id: record for record in await self._rows.load_each(self._rows.c.id, ids)}
        for key_id in known - stored.keys():
            if key := self._by_id.get(key_id):
                self._drop(key)
        for key_id in stored.keys() - self._by_id.keys():
            self._register(stored[key_id])

    async def reload_meters(self, session_id: str) -> None:
        """Load what a session's tokens used while another replica owned it."""
        for record in await self._rows.load(self._rows.c.session_id == session_id):
            if key := self._by_id.get(record.id):
                key.meter = _meter(record)

    def identify(self, secret: str) -> Caller | None:
        key = self._by_hash.get(_hash(secret))
        return key.caller if key and not _has_expired(key.record) else None

    def caller(self, key_id: str) -> Caller | None:
        key = self._by_id.get(key_id)
        return key.caller if key else None

    def exists(self, key_id: str) -> bool:
        return key_id in self._by_id

    def while_valid(self, caller: Caller) -> Interrupt:
        """Cancel the block, and raise a Problem, when the key expires or someone else revokes it."""
        if (key := self._by_id.get(caller.key_id)) is None:
            raise _invalid_key()
        return _WhileValid(key, self._expiries)

    def meter(self, caller: Caller) -> Meter | None:
        """Return the meter of a session token that has a budget."""
        key = self._by_id.get(caller.key_id)
        if key is None:
            raise _invalid_key()
        return key.meter

    def usage_changes(self, key_id: str) -> list[Change]:
        """Build the statement, if any, that stores what `meter` shows."""
        key = self._by_id.get(key_id)
        if key is None or key.meter is None:
            return []
        key.record.calls, key.record.command_ms = key.meter.calls, key.meter.command_ms
        return [self._rows.updating(key.record, "calls", "command_ms")]

    async def create(self, caller: Caller, tenant: str, request: KeyRequest) -> NewKey:
        rights = request.role.rights | set(request.extra_rights)
        for right in sorted(rights):
            caller.require(right)
        if not caller.role.includes(request.role):
            raise Problem(
                Code.FORBIDDEN, f"A key with the role {caller.role} can't make one with a higher role."
            )
        await self._make_room(MAX_KEYS, "keys", lambda key: key.tenant == tenant and key.session_id is None)
        secret = new_secret()
        record = KeyRecord(
            id=new_id("key"),
            hash=_hash(secret),
            tenant=tenant,
            role=request.role,
            rights=[right for right in Right if right in rights],
            name=request.name,
            made_by=caller.key_id,
            expires_at=_expiry(caller, request.expires_in_s),
        )
        return await self._add(record, secret)

    async def create_token(self, caller: Caller, session_id: str, request: TokenRequest) -> NewKey:
        rights = caller.rights & Role.AGENT.rights
        if request.raw:
            caller.require(Right.RAW)
            rights |= {Right.RAW}
        await self._make_room(
            MAX_TOKENS,
            "session tokens",
            lambda key: (key.session_id, key.made_by) == (session_id, caller.key_id),
        )
        secret = new_secret("tbt")
        record = KeyRecord(
            id=new_id("tok"),
            hash=_hash(secret),
            tenant=caller.tenant,
            role=Role.AGENT if caller.role.includes(Role.AGENT) else caller.role,
            rights=[right for right in Right if right in rights],
            name=request.name,
            made_by=caller.key_id,
            session_id=session_id,
            tools=request.tools,
            budget=request.budget,
            expires_at=_expiry(caller, request.expires_in_s),
        )
        return await self._add(record, secret)

    def visible_to(self, caller: Caller) -> list[Key]:
        return [key.view() for _, key in sorted(self._by_id.items()) if _is_visible(key.record, caller)]

    def tokens_of(self, session_id: str) -> list[Key]:
        """List a session's live tokens, oldest first."""
        own = (key for key in self._by_id.values() if key.record.session_id == session_id)
        return sorted((key.view() for key in own if not _has_expired(key.record)), key=lambda key: key.id)

    def find(self, caller: Caller, key_id: str, session_id: str | None = None) -> Key:
        """Find a key that the caller may see. With `session_id`, only a token of that session."""
        key = self._by_id.get(key_id)
        if (
            key is None
            or not _is_visible(key.record, caller)
            or session_id not in (None, key.record.session_id)
        ):
            raise Problem(Code.KEY_NOT_FOUND, f"There is no key {key_id}.")
        return key.view()

    async def revoke(self, key_id: str) -> None:
        """Revoke a key, with the session tokens that it made."""
        if key_id == FIRST_KEY_ID:
            raise Problem(Code.PROTECTED, "To replace the first key, set TOOLBAY_API_KEY and restart.")
        await self.revoke_all(lambda key: key_id in (key.id, key.session_id and key.made_by))

    async def revoke_all(self, chosen: Callable[[KeyRecord], bool]) -> None:
        """Revoke the chosen keys, and end every request that uses one of them."""
        revoked = [key for key in self._by_id.values() if chosen(key.record)]
        for key in revoked:
            self._drop(key)
        try:
            await self._rows.remove(*(key.record for key in revoked))
        except Problem:
            # They would be back after a restart, so the caller has to be able to try again.
            for key in revoked:
                self._by_id[key.record.id] = self._by_hash[key.record.hash] = key
            raise

    async def _make_room(self, limit: int, what: str, counted: Callable[[KeyRecord], bool]) -> None:
        await self.revoke_all(lambda key: counted(key) and _has_expired(key))
        if sum(counted(key.record) for key in self._by_id.values()) >= limit:
            raise Problem(Code.QUOTA_EXCEEDED, f"The limit of {limit} {what} is reached. Revoke one first.")

    async def _add(self, record: KeyRecord, secret: str) -> NewKey:
        if record.made_by not in self._by_id:
            raise _invalid_key()
        # Listed before it is stored, so that limits and revocations see it. Nobody has its secret yet.
        key = self._register(record)
        await self._rows.add(record)
        return NewKey(**dict(key.view()), key=secret)

    def _drop(self, key: _LiveKey) -> None:
        del self._by_id[key.record.id], self._by_hash[key.record.hash]
        for end_request in list(key.on_revoke):
            end_request()

    def _register(self, record: KeyRecord) -> _LiveKey:
        caller = Caller(
            key_id=record.id,
            name=record.name,
            tenant=record.tenant,
            role=record.role,
            rights=frozenset(record.rights),
            is_operator=record.id == FIRST_KEY_ID,
            expires_at=record.expires_at,
            session_id=record.session_id,
            tools=None if record.tools is None else frozenset(record.tools),
        )
        key = self._by_id[record.id] = self._by_hash[record.hash] = _LiveKey(record, caller, _meter(record))
        return key


def _meter(record: KeyRecord) -> Meter | None:
    return Meter("token", record.budget, record.calls, record.command_ms) if record.budget else None


def _invalid_key() -> Problem:
    return Problem(Code.UNAUTHORIZED, "The key has expired or was revoked.")


def _expiry(maker: Caller, lifetime_s: int) -> datetime:
    """Work out when a new key expires. No key outlasts the one that made it."""
    expires_at = now() + timedelta(seconds=lifetime_s)
    return min(expires_at, maker.expires_at or expires_at)


def _has_expired(record: KeyRecord) -> bool:
    return record.expires_at is not None and record.expires_at <= now()


def _is_visible(record: KeyRecord, caller: Caller) -> bool:
    return caller.is_operator or record.tenant == caller.tenant
