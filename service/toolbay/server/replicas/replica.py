"""What a service has in addition when its store is shared."""

import contextlib
import secrets
from dataclasses import dataclass

from toolbay.core.errors import Problem
from toolbay.schemas.settings.root import Settings
from toolbay.server.replicas.proxy import Relay
from toolbay.sessions.deps import SessionDeps
from toolbay.sessions.leases import Leases
from toolbay.sessions.table import SessionTable
from toolbay.store.database import Database
from toolbay.store.membership import Membership

_WILDCARD_HOSTS = ("", "0.0.0.0", "::")


@dataclass(frozen=True, kw_only=True)
class Replica:
    membership: Membership
    leases: Leases
    table: SessionTable
    relay: Relay
    token: str
    """Shows that a forwarded request comes from a replica."""

    @classmethod
    async def open(
        cls, deps: SessionDeps, table: SessionTable, leases: Leases, database: Database
    ) -> "Replica":
        assert isinstance(deps.cluster, Membership)
        sealed = await database.get_or_set("replica_token", deps.vault.seal(secrets.token_bytes(32)).hex())
        return cls(
            membership=deps.cluster,
            leases=leases,
            table=table,
            relay=Relay(deps.settings.tls_certificate),
            token=deps.vault.open(bytes.fromhex(sealed)).hex(),
        )

    async def advertise(self, settings: Settings, port: int) -> None:
        """Tell the other replicas where to forward requests."""
        host = self.membership.own_address() if settings.host in _WILDCARD_HOSTS else settings.host
        scheme = "https" if settings.tls_certificate else "http"
        await self.membership.advertise(
            settings.replica_url or f"{scheme}://{f'[{host}]' if ':' in host else host}:{port}"
        )

    async def wind_down(self) -> None:
        """Hand each session over once it is idle. Runs until the service closes."""
        with contextlib.suppress(Problem):
            await self.membership.advertise(None)
        await self.leases.hand_over()
