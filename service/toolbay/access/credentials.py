"""The credentials of every tenant, cached in memory and written through."""

import asyncio
import base64
import functools
from collections.abc import Collection
from dataclasses import dataclass, field, replace
from datetime import datetime

from toolbay.access.redaction import spellings
from toolbay.access.vault import Vault
from toolbay.core.errors import Code, Problem
from toolbay.core.hosts import Origin
from toolbay.core.types import now
from toolbay.schemas.credentials import Credential, CredentialRequest, CredentialUpdate, HttpMethod
from toolbay.schemas.network import PROXY_PORT
from toolbay.store.rows import Rows

MAX_PER_TENANT = 1000


@dataclass(kw_only=True)
class CredentialRecord:
    tenant: str
    name: str
    origin: str
    port: int
    """On a sandbox's loopback."""
    username: str | None
    header: str
    scheme: str
    paths: list[str]
    methods: list[HttpMethod]
    secret: bytes
    """Sealed by the vault."""
    created_at: datetime = field(default_factory=now)
    updated_at: datetime = field(default_factory=now)


class LiveCredential:
    """A credential in memory. It is immutable: an update makes another."""

    def __init__(self, record: CredentialRecord, vault: Vault) -> None:
        self.record = record
        self.origin = Origin.split(record.origin)[0]
        self.view = Credential(
            **vars(record), url=f"http://127.0.0.1:{record.port}", variable=_variable(record.name)
        )
        self._vault = vault

    def header(self) -> tuple[bytes, bytes]:
        return self.record.header.encode(), f"{self.record.scheme} {self._secrets()[-1]}".lstrip().encode()

    @functools.cached_property
    def spellings(self) -> list[bytes]:
        return spellings(*self._secrets())

    def _secrets(self) -> list[str]:
        """Decrypt the secret. Returns it as it was given, and as it is sent."""
        secret = self._vault.open(self.record.secret).decode()
        if self.record.username is None:
            return [secret]
        return [secret, base64.b64encode(f"{self.record.username}:{secret}".encode()).decode()]


class Credentials:
    """All credentials. Changes are made one at a time, and each is stored before it takes effect."""

    def __init__(self, rows: Rows[CredentialRecord], vault: Vault) -> None:
        self._rows = rows
        self._vault = vault
        self._live: dict[str, dict[str, LiveCredential]] = {}
        self._lock = asyncio.Lock()

    async def open(self) -> None:
        await self.reload(None)

    async def reload(self, tenants: Collection[str] | None) -> None:
        async with self._lock:
            records = await self._rows.load_each(self._rows.c.tenant, tenants)
            for tenant in list(self._live if tenants is None else tenants):
                self._live.pop(tenant, None)
            for record in records:
                self._cache(record)

    def of(self, tenant: str) -> dict[str, LiveCredential]:
        return self._live.get(tenant, {})

    def find(self, tenant: str, name: str) -> LiveCredential:
        if name not in self.of(tenant):
            raise Problem(Code.CREDENTIAL_NOT_FOUND, f"There is no credential {name}.")
        return self._live[tenant][name]

    async def create(self, tenant: str, request: CredentialRequest) -> Credential:
        async with self._lock:
            others = self.of(tenant).values()
            for other in others:
                if other.view.variable == _variable(request.name):
                    raise Problem(Code.CREDENTIAL_EXISTS, f"There is a credential {other.view.name} already.")
            if len(others) >= MAX_PER_TENANT:
                raise Problem(Code.QUOTA_EXCEEDED, f"A tenant has at most {MAX_PER_TENANT} credentials.")
            ports = {*range(PROXY_PORT + 1, PROXY_PORT + 1 + MAX_PER_TENANT)}
            record = CredentialRecord(
                **request.model_dump(exclude={"secret", "scheme"}),
                tenant=tenant,
                port=min(ports - {other.record.port for other in others}),
                scheme=request.chosen_scheme(),
                secret=self._vault.seal(request.secret.encode()),
            )
            await self._rows.add(record)
            return self._cache(record)

    async def update(self, tenant: str, name: str, update: CredentialUpdate) -> Credential:
        async with self._lock:
            changes = update.model_dump(exclude_none=True)
            if update.secret is not None:
                changes["secret"] = self._vault.seal(update.secret.encode())
            record = replace(self.find(tenant, name).record, **changes, updated_at=now())
            await self._rows.save(record)
            return self._cache(record)

    async def remove(self, tenant: str, name: str) -> None:
        async with self._lock:
            await self._rows.remove(self.find(tenant, name).record)
            del self._live[tenant][name]

    async def forget_tenant(self, tenant: str) -> None:
        async with self._lock:
            await self._rows.remove_where(self._rows.c.tenant == tenant)
            self._live.pop(tenant, None)

    def _cache(self, record: CredentialRecord) -> Credential:
        live = self._live.setdefault(record.tenant, {})[record.name] = LiveCredential(record, self._vault)
        return live.view


def _variable(name: str) -> str:
    return f"TOOLBAY_CREDENTIAL_{name.upper().replace('-', '_')}_URL"
