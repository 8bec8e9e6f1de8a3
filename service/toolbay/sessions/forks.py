"""Makes a session that is a copy of another."""

from dataclasses import dataclass

from toolbay.access.idempotency import Idempotency, fingerprint, fingerprint_of
from toolbay.backends.base import Capability
from toolbay.core.rights import Caller
from toolbay.schemas.events import Actor, EventType
from toolbay.schemas.records import IdempotencyRecord
from toolbay.schemas.sessions import LimitsRequest, Session, SessionRequest, SessionState
from toolbay.schemas.snapshots import ForkRequest
from toolbay.sessions.deps import SessionDeps
from toolbay.sessions.manager import Sessions
from toolbay.sessions.mcp_labels import has_lease
from toolbay.sessions.session import LiveSession
from toolbay.sessions.snapshots import Snapshots


@dataclass(frozen=True)
class Forks:
    deps: SessionDeps
    sessions: Sessions
    snapshots: Snapshots
    idempotency: Idempotency

    async def fork(
        self, caller: Caller, source: LiveSession, request: ForkRequest, key: str | None
    ) -> Session:
        """Fork a session. The fork is ready for use, or nothing is left behind."""
        if key is None:
            return await self._fork(caller, source, request, None)

        async def work(claim: IdempotencyRecord) -> bytes:
            return (await self._fork(caller, source, request, claim)).model_dump_json().encode()

        digest = fingerprint([b"fork", fingerprint_of(request).encode()])
        claim = IdempotencyRecord(scope=source.id, key=key, fingerprint=digest)
        return Session.model_validate_json(await self.idempotency.once(claim, work))

    async def _fork(
        self, caller: Caller, source: LiveSession, request: ForkRequest, claim: IdempotencyRecord | None
    ) -> Session:
        source.require_usable()
        wanted, tenant = self._request_like(source, request), source.tenant
        # Refuse early. The race-free check is part of the creation.
        self.deps.admission.check(tenant.name, tenant.record.quota, source.record.spec.limits, is_new=True)
        async with self.snapshots.for_fork(source) as origin:
            fork = await self.sessions.create_from(origin, caller, wanted, claim)
            if source.record.state is not SessionState.DELETED:
                await source.journal.append(
                    EventType.SESSION_FORKED, {"fork_id": fork.id}, actor=Actor.of(caller)
                )
        return fork

    def _request_like(self, source: LiveSession, request: ForkRequest) -> SessionRequest:
        """Build an ordinary request for the fork, so that the tenant's current quota and rights apply."""
        record = source.record
        is_limited = Capability.LIMITS in self.deps.backend.capabilities
        limits = dict(record.spec.limits)
        if Capability.PROCESS_LIMIT not in self.deps.backend.capabilities:
            del limits["pids"]
        expires_at = None if has_lease(record.spec) else record.expires_at
        lifetime = expires_at and expires_at - record.created_at
        retention_s = record.spec.stopped_retention_s
        fields = {name: value for name, value in record.spec if name in SessionRequest.model_fields} | {
            "snapshot": None,
            "secrets": source.secrets,
            "network": source.gateway.network_for_a_fork(),
            "limits": LimitsRequest(**limits) if is_limited else None,
            "max_lifetime_s": lifetime and lifetime.total_seconds(),
            "stopped_retention_s": retention_s and self.deps.settings.lifetimes.retention(retention_s),
        }
        return SessionRequest().model_copy(update=fields | request.model_dump(exclude_none=True))
