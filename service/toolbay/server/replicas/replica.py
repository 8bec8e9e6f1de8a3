"""What a service has in addition when its store is shared."""

import contextlib
import secrets
from collections.abc import Collection
from dataclasses import dataclass
from typing import TYPE_CHECKING

from toolbay.backends.base import Capability
from toolbay.core.errors import Problem, StartupError
from toolbay.schemas.events import EventType
from toolbay.schemas.records import SessionRecord
from toolbay.server.replicas.proxy import Relay
from toolbay.sessions.leases import Leases
from toolbay.sessions.session import SessionDeps
from toolbay.store.database import Database
from toolbay.store.membership import Membership

if TYPE_CHECKING:
    from toolbay.server.service import Service

_EVERY_ADDRESS = ("", "0.0.0.0", "::")


@dataclass(frozen=True, kw_only=True)
class Replica:
    membership: Membership
    leases: Leases
    elsewhere: dict[str, SessionRecord]
    relay: Relay
    token: str
    """Shows that a forwarded request comes from a replica."""

    @classmethod
    async def open(cls, shared: SessionDeps, leases: Leases, database: Database) -> "Replica":
        assert isinstance(shared.cluster, Membership)
        sealed = await database.get_or_set("replica_token", shared.vault.seal(secrets.token_bytes(32)).hex())
        return cls(
            membership=shared.cluster,
            leases=leases,
            elsewhere=shared.elsewhere,
            relay=Relay(shared.settings.tls_certificate),
            token=shared.vault.open(bytes.fromhex(sealed)).hex(),
        )

    async def follow(self, service: "Service") -> None:
        """Keep what the service holds in memory in step with the other replicas."""
        if self.membership.urls and Capability.OUTLIVES_SERVICE not in service.backend.capabilities:
            raise StartupError(
                f"Another Toolbay uses this database. The {service.backend.name} back end has no replicas."
            )

        async def reload_tenants(names: Collection[str] | None) -> None:
            for tenant, has_new_policy in await service.tenants.reload(names):
                for session in service.sessions.held(tenant.name):
                    session.apply_policy()
                    if has_new_policy and session.has_journal:
                        session.record_event(
                            EventType.SESSION_UPDATED, {"tenant_policy": tenant.record.policy}
                        )

        async def reload_credentials(tenants: Collection[str] | None) -> None:
            await service.egress.credentials.reload(tenants)
            for session in service.sessions.held():
                if session.record.spec.network.credentials and (
                    tenants is None or session.tenant.name in tenants
                ):
                    session.apply_policy()

        await self.leases.reload(None)
        self.membership.on_loss.append(self.leases.drop_all)
        self.membership.watch("tenants", reload_tenants)
        self.membership.watch("keys", service.keys.reload)
        self.membership.watch("credentials", reload_credentials)
        self.membership.watch("pulls", service.images.reload)
        self.membership.watch("snapshots", service.snapshots.reload)
        self.membership.watch("sessions", self.leases.reload)
        self.membership.watch("previews", service.previews.reload)

    async def start(self, service: "Service", port: int) -> None:
        """Take sessions and forwarded requests from now on."""
        settings = service.settings
        host = self.membership.own_address() if settings.host in _EVERY_ADDRESS else settings.host
        scheme = "https" if settings.tls_certificate else "http"
        await self.membership.advertise(
            settings.replica_url or f"{scheme}://{f'[{host}]' if ':' in host else host}:{port}"
        )
        service.tasks.spawn(self.leases.keep_adopting())

    async def wind_down(self) -> None:
        """Runs until the service closes."""
        with contextlib.suppress(Problem):
            await self.membership.advertise(None)
        await self.leases.hand_over()
