"""Idempotency keys: the first request with a key does the work, and every repeat gets its result."""

import asyncio
import contextlib
import hashlib
from collections.abc import Awaitable, Callable, Iterable, Iterator
from datetime import timedelta
from typing import Any, TypeVar

from pydantic import BaseModel

from toolbay.access.vault import Vault
from toolbay.core.buffers import request_buffers
from toolbay.core.cluster import Cluster
from toolbay.core.errors import Code, Problem
from toolbay.core.json_writing import json_pieces
from toolbay.core.pacing import paced
from toolbay.core.tasks import Tasks
from toolbay.core.types import now
from toolbay.schemas.records import IdempotencyRecord
from toolbay.store.rows import Rows
from toolbay.store.statements import Change

T = TypeVar("T")


def fingerprint(parts: Iterable[bytes]) -> str:
    digest = hashlib.sha256()
    for part in parts:
        digest.update(part)
    return digest.hexdigest()


async def large_fingerprint(parts: Iterable[bytes]) -> str:
    """The same, with pauses."""
    digest = hashlib.sha256()
    async for part in paced(parts):
        digest.update(part)
    return digest.hexdigest()


def fingerprint_of(request: BaseModel) -> str:
    """The same whatever the order of keys, and whether or not defaults are spelled out."""
    return fingerprint(canonical(request))


def canonical(request: BaseModel) -> Iterator[bytes]:
    return json_pieces(request.model_dump(mode="json", exclude_defaults=True), is_canonical=True)


class Idempotency:
    def __init__(self, rows: Rows[IdempotencyRecord], vault: Vault, cluster: Cluster, tasks: Tasks) -> None:
        self.rows = rows
        self._vault = vault
        self._cluster = cluster
        self._tasks = tasks
        self._running: dict[tuple[str, str], tuple[str, asyncio.Task[Any]]] = {}

    async def once(
        self,
        claim: IdempotencyRecord,
        work: Callable[[IdempotencyRecord], Awaitable[T]],
        *,
        is_pinned: bool = True,
    ) -> T | bytes:
        """The result for this key: stored, on its way, or made now. The work runs on if the caller leaves.

        `work` gets the stored claim if an earlier attempt got as far as sending its call. It stores its
        result itself, with `storing`. If it raises, nothing is stored, and a repeat tries again.
        A scope `is_pinned` if it is a session, whose requests all come to one replica.
        """
        name = claim.scope, claim.key
        if name not in self._running:
            task = self._tasks.spawn(self._resolve(claim, work, is_pinned), expected=Problem)
            self._running[name] = claim.fingerprint, task
            task.add_done_callback(lambda _: self._running.pop(name))
            if buffers := request_buffers.get(None):
                # The work keeps the request's body, also after its caller has left.
                buffers.__enter__()
                task.add_done_callback(buffers.__exit__)
        running_for, task = self._running[name]
        if running_for == claim.fingerprint:
            return await asyncio.shield(task)
        if await self._stored(claim) is None:
            raise _reused()
        # The request that is under way is the wrong one, and is about to be refused.
        await asyncio.wait([task])
        return await self.once(claim, work, is_pinned=is_pinned)

    async def store(self, claim: IdempotencyRecord, result: bytes | None = None) -> None:
        await self.rows.apply(*self.storing(claim, result))

    async def drain(self, timeout_s: float) -> None:
        if self._running:
            await asyncio.wait([task for _, task in self._running.values()], timeout=max(timeout_s, 0))

    async def is_used(self, scope: str, key: str) -> bool:
        return bool(await self.rows.load(self.rows.c.scope == scope, self.rows.c.key == key))

    async def of_call(self, call_id: str) -> IdempotencyRecord | None:
        return next(iter(await self.rows.load(self.rows.c.call_id == call_id)), None)

    def result_of(self, claim: IdempotencyRecord) -> bytes | None:
        return claim.result and self._vault.open(claim.result)

    def storing(self, claim: IdempotencyRecord, result: bytes | None = None) -> list[Change]:
        """The statements that store the claim as it now is, with its result if it has one."""
        claim.result = result and self._vault.seal(result)
        return [self.rows.removing(claim), self.rows.adding(claim)]

    async def forget_older_than(self, age_s: float) -> None:
        await self.rows.remove_where(self.rows.c.created_at < now() - timedelta(seconds=age_s))

    async def forget_scope(self, scope: str) -> None:
        await self.rows.remove_where(self.rows.c.scope == scope)

    async def _resolve(
        self, claim: IdempotencyRecord, work: Callable[[IdempotencyRecord], Awaitable[T]], is_pinned: bool
    ) -> T | bytes:
        async with (
            contextlib.nullcontext() if is_pinned else self._cluster.lock(f"{claim.scope} {claim.key}")
        ):
            claim = await self._stored(claim) or claim
            return self.result_of(claim) or await work(claim)

    async def _stored(self, claim: IdempotencyRecord) -> IdempotencyRecord | None:
        if not await self.rows.holds(claim):
            return None
        found = await self.rows.load(self.rows.c.scope == claim.scope, self.rows.c.key == claim.key)
        if found and found[0].fingerprint != claim.fingerprint:
            raise _reused()
        return found[0] if found else None


def _reused() -> Problem:
    return Problem(
        Code.IDEMPOTENCY_KEY_REUSED, "This Idempotency-Key was used for another request. Nothing was run."
    )
