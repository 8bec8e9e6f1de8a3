"""The tenants of this instance."""

import contextlib
import dataclasses
import math
from collections.abc import AsyncIterator, Collection

from toolbay.access.rate_limit import Throttle
from toolbay.access.vault import Vault
from toolbay.core.errors import Code, Problem
from toolbay.core.rights import Caller
from toolbay.policy.layers import Policy
from toolbay.schemas.access import DEFAULT_TENANT, UNLIMITED, Quota, Tenant, TenantRequest, TenantUpdate
from toolbay.schemas.records import TenantRecord
from toolbay.schemas.sandboxes import RegistryLogin
from toolbay.store.rows import Rows


class LiveTenant:
    def __init__(self, record: TenantRecord, vault: Vault) -> None:
        self.record = record
        self.name = record.name
        self.throttle = Throttle(lambda: self.record.quota)
        self.control_throttle = Throttle(lambda: self.record.quota)
        """For approvals and keys, so that a flood of calls can't keep anyone from ending it."""
        self.journal_bytes = 0
        """What its journals took at `counted_at`, and what this replica has added since."""
        self.counted_at = -math.inf
        self._vault = vault

    @property
    def is_full(self) -> bool:
        """Whether its journals have reached their quota."""
        limit_mb = self.record.quota.journal_limit_mb
        return limit_mb is not None and self.journal_bytes >= limit_mb << 20

    def logins(self) -> dict[str, RegistryLogin]:
        return {
            host: RegistryLogin(**login)
            for host, login in self._vault.open_map(self.record.registries).items()
        }

    def view(self) -> Tenant:
        return Tenant(**vars(self.record) | {"registries": sorted(self.logins())})


class Tenants:
    def __init__(self, rows: Rows[TenantRecord], vault: Vault) -> None:
        self._rows = rows
        self._vault = vault
        self._live: dict[str, LiveTenant] = {}
        self._removing: set[str] = set()

    async def open(self) -> None:
        self._live = {record.name: LiveTenant(record, self._vault) for record in await self._rows.load()}
        if DEFAULT_TENANT not in self._live:
            await self.create(TenantRequest(name=DEFAULT_TENANT, quota=UNLIMITED))

    async def reload(self, names: Collection[str] | None) -> list[tuple[LiveTenant, bool]]:
        """Reload tenants. Returns those that other replicas changed, each with whether its policy is new."""
        stored = {record.name: record for record in await self._rows.load_each(self._rows.c.name, names)}
        for name in {*(self._live if names is None else names)} - stored.keys():
            self._live.pop(name, None)
        changed = []
        for name, record in stored.items():
            tenant = self._live.setdefault(name, LiveTenant(record, self._vault))
            if tenant.record != record:
                changed.append((tenant, tenant.record.policy != record.policy))
                tenant.record = record
        return changed

    def __getitem__(self, name: str) -> LiveTenant:
        if name not in self._live:
            raise Problem(Code.TENANT_NOT_FOUND, f"There is no tenant {name}.")
        return self._live[name]

    def find(self, caller: Caller, name: str | None) -> LiveTenant:
        """Find a tenant that the caller may see; by default its own."""
        if name not in (None, caller.tenant) and not caller.is_operator:
            raise Problem(Code.TENANT_NOT_FOUND, f"There is no tenant {name}.")
        return self[name or caller.tenant]

    def all(self) -> list[LiveTenant]:
        return [self._live[name] for name in sorted(self._live)]

    async def create(self, request: TenantRequest) -> LiveTenant:
        if request.name in self._live or request.name in self._removing:
            raise Problem(Code.TENANT_EXISTS, f"There is a tenant {request.name} already.")
        record = TenantRecord(name=request.name, quota=Quota(), policy=Policy())
        self._apply(record, request)
        tenant = self._live[record.name] = LiveTenant(record, self._vault)
        try:
            await self._rows.add(record)
        except Problem:
            del self._live[record.name]
            raise
        return tenant

    async def update(self, tenant: LiveTenant, update: TenantUpdate) -> None:
        before, tenant.record = tenant.record, dataclasses.replace(tenant.record)
        self._apply(record := tenant.record, update)
        try:
            await self._rows.save(record)
        except Problem:
            # Otherwise it would apply on this replica alone, and only until a restart.
            if tenant.record is record:
                tenant.record = before
            raise

    @contextlib.asynccontextmanager
    async def removing(self, tenant: LiveTenant) -> AsyncIterator[None]:
        """Remove a tenant after the block deletes what it owns. Meanwhile nothing is made for or by it."""
        del self._live[tenant.name]
        self._removing.add(tenant.name)
        try:
            yield
            await self._rows.remove(tenant.record)
        except Exception:
            self._live[tenant.name] = tenant
            raise
        finally:
            self._removing.discard(tenant.name)

    def _apply(self, record: TenantRecord, update: TenantUpdate) -> None:
        if update.quota is not None:
            changes = {name: getattr(update.quota, name) for name in update.quota.model_fields_set}
            record.quota = record.quota.model_copy(update=changes)
        if update.policy is not None:
            record.policy = update.policy
        if update.registries is not None:
            record.registries = self._vault.seal_map(
                {host: dict(it) for host, it in update.registries.items()}
            )
