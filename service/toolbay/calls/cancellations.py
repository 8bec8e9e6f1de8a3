"""Cancels calls by their idempotency key: those that are running, and those that are yet to arrive."""

import asyncio
import contextlib
from collections.abc import AsyncIterator
from datetime import timedelta
from weakref import WeakKeyDictionary

from toolbay.access.idempotency import Idempotency
from toolbay.calls.call import Call, CallFailed
from toolbay.core.errors import Problem
from toolbay.core.rights import Caller
from toolbay.core.types import adapter, now
from toolbay.policy.visibility import require_tool, right_for
from toolbay.schemas.records import IdempotencyRecord
from toolbay.sessions.session import LiveSession
from toolbay_agent.definition import Tool
from toolbay_agent.errors import ErrorCode

MAX_REMEMBERED = 1000
"""For each API key in a session. The oldest is forgotten first."""

_WAIT_S = 10

_Remembered = dict[str, dict[str, IdempotencyRecord]]
"""By the id of the canceller's API key, then by idempotency key, oldest first."""


class Cancellations:
    """Stores each cancellation with its caller's rights, and applies it to the calls that those cover.

    So it survives a restart, and one that overtakes its call is checked when the call arrives.
    """

    def __init__(self, idempotency: Idempotency, retention_s: float) -> None:
        self._idempotency = idempotency
        self._retention = timedelta(seconds=retention_s)
        self._remembered: WeakKeyDictionary[LiveSession, _Remembered] = WeakKeyDictionary()
        self._running: dict[Call, asyncio.Future[None]] = {}

    async def cancel(self, caller: Caller, session: LiveSession, key: str) -> None:
        """Stop the calls that have this key, and wait briefly for their end. A finished one is left alone."""
        session.require_usable()
        own = (await self._load(session)).setdefault(caller.key_id, {})
        calls = [call for call in self._running if call.session is session and _key_of(call) == key]
        for call in calls:
            _require_right(caller, call)
        claim = IdempotencyRecord(scope=_scope(session), key=f"{key}\n{caller.key_id}", fingerprint="")
        changes = self._idempotency.storing(claim, adapter(Caller).dump_json(caller))
        own.pop(key, None)
        own[key] = claim
        if len(own) > MAX_REMEMBERED:
            changes.append(self._idempotency.rows.removing(own.pop(next(iter(own)))))
        endings = [self._running[call] for call in calls]
        for call in calls:
            call.stop(_cancelled())
        await self._idempotency.rows.apply(*changes)
        if endings:
            await asyncio.wait(endings, timeout=_WAIT_S)

    @contextlib.asynccontextmanager
    async def watching(self, call: Call) -> AsyncIterator[None]:
        """Stop the call if it has been cancelled, or is while the block lasts."""
        key = _key_of(call)
        for cancelled in (await self._load(call.session)).values():
            if (claim := cancelled.get(key)) and claim.created_at + self._retention > now():
                with contextlib.suppress(Problem):
                    _require_right(
                        adapter(Caller).validate_json(self._idempotency.result_of(claim) or ""), call
                    )
                    call.stop(_cancelled())
        self._running[call] = asyncio.get_running_loop().create_future()
        try:
            yield
        finally:
            self._running.pop(call).set_result(None)

    async def _load(self, session: LiveSession) -> _Remembered:
        """Load a session's cancellations. Once is enough, since all its requests come to one replica."""
        if session.is_new:
            return self._remembered.setdefault(session, {})
        if session not in self._remembered:
            rows, found = self._idempotency.rows, _Remembered()
            for claim in sorted(
                await rows.load(rows.c.scope == _scope(session)), key=lambda it: it.created_at
            ):
                key, _, key_id = claim.key.partition("\n")
                found.setdefault(key_id, {})[key] = claim
            self._remembered.setdefault(session, found)
        return self._remembered[session]


def _key_of(call: Call) -> str:
    """Get the idempotency key of the call's request. A batch adds a second line to it for each call."""
    return call.claim.key.partition("\n")[0] if call.claim else ""


def _require_right(caller: Caller, call: Call) -> None:
    """Refuse a caller who could not have made the call."""
    if call.actor and call.actor.key_id == caller.key_id:
        return
    if isinstance(call.definition, Tool):
        require_tool(caller, call.session.policy, call.definition)
    else:
        caller.require(right_for(call.definition))


def _scope(session: LiveSession) -> str:
    return f"cancelled:{session.id}"


def _cancelled() -> CallFailed:
    return CallFailed(ErrorCode.CANCELLED, "The call was cancelled on request.")
