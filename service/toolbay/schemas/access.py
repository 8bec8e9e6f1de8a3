"""Tenants, keys and session tokens, as the API takes and gives them."""

from datetime import datetime
from typing import Annotated, Any

from pydantic import AfterValidator, ConfigDict, Field

from toolbay.core.hosts import EVERYWHERE, HostPatterns
from toolbay.core.rights import Right, Role
from toolbay.core.types import NO_NUL, Input, Output, Page
from toolbay.policy.budgets import Budget
from toolbay.policy.layers import Policy, ToolName

DEFAULT_TENANT = "default"

_DAY_S = 24 * 3600

TenantName = Annotated[str, Field(max_length=63, pattern=r"^[a-z0-9][a-z0-9_.-]*$")]
KeyName = Annotated[str, Field(max_length=200, pattern=NO_NUL)]
Count = Annotated[int, Field(ge=0, le=2**31 - 1)]
ImagePattern = Annotated[str, Field(min_length=1, max_length=512, pattern=r"^[A-Za-z0-9_.:/@\[\]*-]+$")]
RegistryHost = Annotated[
    str, Field(max_length=255, pattern=r"^[A-Za-z0-9.:\[\]-]+$"), AfterValidator(str.lower)
]


def _unstated_default(value: Any) -> Any:
    """Declare a default outside the schema, or generated clients would send it with every update."""
    return Field(default_factory=lambda: value)


class Quota(Input):
    """What a tenant may use. Null is no limit. A field that is left out keeps its value."""

    sessions: Count | None = _unstated_default(20)
    """Sessions, running or stopped. 20 at first."""
    memory_mb: Count | None = _unstated_default(None)
    """The sum of the memory limits of running sessions."""
    cpus: Annotated[float, Field(ge=0, le=1e6)] | None = _unstated_default(None)
    """The sum of the CPU limits of running sessions."""
    disk_mb: Count | None = _unstated_default(None)
    """The sum of the disk limits of all sessions, and of the sizes of snapshots."""
    journal_mb: Count | None = _unstated_default(None)
    """The size of its journals, deleted sessions' too. If null, as at first, it is the same as `disk_mb`."""
    snapshots: Count | None = _unstated_default(20)
    """Snapshots. 20 at first."""
    pids: Count | None = _unstated_default(4096)
    """The highest process limit of one session. 4096 at first."""
    allow_root: bool = _unstated_default(False)
    """Whether a session may run as root. False at first."""
    allow_bridge: bool = _unstated_default(False)
    """Whether a session may have a bridge network, where the server offers one. False at first."""
    egress_hosts: HostPatterns = Field(default_factory=list)
    """The most that its sessions and credentials may reach, written like `network.allow`; `*:*` is every
    public host and port. None at first."""
    images: Annotated[list[ImagePattern], Field(max_length=256)] = Field(default_factory=list)
    """Names of the images allowed besides the default one; `*` stands for any text. None at first."""
    allow_previews: bool = _unstated_default(True)
    """Whether ports in its sandboxes may be reached through preview URLs. True at first."""
    image_size_mb: Count | None = _unstated_default(10240)
    """The size of the largest image, unpacked. 10240 at first."""
    requests_per_s: Annotated[float, Field(ge=0.01, le=1e6)] | None = _unstated_default(200)
    """The lasting request rate; a burst may use two seconds' worth. 200 at first."""
    open_requests: Annotated[int, Field(ge=1, le=2**31 - 1)] | None = _unstated_default(256)
    """Requests under way at once, streams included. 256 at first."""
    session_budget: Budget = Field(default_factory=Budget)
    """The most that one session may use, and the budget of one that names none."""

    @property
    def journal_limit_mb(self) -> int | None:
        return self.disk_mb if self.journal_mb is None else self.journal_mb


UNLIMITED = Quota(
    sessions=None,
    snapshots=None,
    pids=None,
    allow_root=True,
    allow_bridge=True,
    egress_hosts=[EVERYWHERE],
    images=["*"],
    image_size_mb=None,
    requests_per_s=None,
    open_requests=None,
)


class RegistryCredential(Input):
    username: Annotated[str, Field(min_length=1, max_length=1024)]
    """The user at the registry."""
    password: Annotated[str, Field(min_length=1, max_length=16384)]
    """A password or an access token. It is stored encrypted and never returned."""


class TenantUpdate(Input):
    """A field that is left out keeps its value."""

    quota: Quota | None = None
    """What the tenant may use. It applies to sessions when they are created or woken."""
    policy: Policy | None = None
    """The tenant's whole policy, between the operator's and each session's. It applies at once."""
    registries: Annotated[dict[RegistryHost, RegistryCredential], Field(max_length=32)] | None = None
    """All of the tenant's registry credentials, by host, such as `registry.example.com`."""


class TenantRequest(TenantUpdate):
    model_config = ConfigDict(json_schema_extra={"examples": [{"name": "acme", "quota": {"sessions": 50}}]})

    name: TenantName
    """Lower-case letters, digits, `-`, `_` and `.`. It names the tenant in every route."""


class Tenant(Output):
    name: str
    """Names the tenant in every route."""
    quota: Quota
    """What the tenant may use."""
    policy: Policy
    """The tenant's own layer of policy."""
    registries: list[str]
    """The hosts for which it has credentials."""
    created_at: datetime
    """When it was created."""


class TenantPage(Page):
    items: list[Tenant]
    """By name."""


class KeyRequest(Input):
    model_config = ConfigDict(json_schema_extra={"examples": [{"tenant": "acme", "role": "agent"}]})

    tenant: TenantName | None = None
    """By default, the caller's own. Only the operator may name another."""
    role: Role
    """The key's bundle of rights."""
    extra_rights: Annotated[list[Right], Field(max_length=len(Right))] = Field(default_factory=list)
    """Rights beyond the role's, such as `approve` for a viewer or `raw` for an agent."""
    name: KeyName | None = None
    """Shown in lists and in journals."""
    expires_in_s: Annotated[int, Field(ge=1, le=3650 * _DAY_S)] = 365 * _DAY_S
    """A year by default. It never outlasts the key that made it."""


class Key(Output):
    id: str
    """Names the key in routes and in journals. It is not secret."""
    tenant: str
    """The tenant that it belongs to."""
    role: Role
    """Its bundle of rights."""
    rights: list[Right]
    """All of its rights."""
    name: str | None
    """As it was given."""
    made_by: str | None
    """The key that made it."""
    session_id: str | None
    """Set for a session token: the one session that it can use."""
    tools: list[str] | None
    """The tools that a session token may call. Null is all that its rights allow."""
    budget: Budget | None
    """A session token's own budget."""
    created_at: datetime
    """When it was made."""
    expires_at: datetime | None
    """When it stops working. Null for the first key."""


class NewKey(Key):
    key: str
    """The secret, for `Authorization: Bearer`. It is shown this once."""


class KeyPage(Page):
    items: list[Key]
    """Oldest first."""


class TokenRequest(Input):
    model_config = ConfigDict(
        json_schema_extra={"examples": [{"tools": ["read", "edit", "bash"], "budget": {"calls": 200}}]}
    )

    tools: Annotated[list[ToolName], Field(max_length=256)] | None = None
    """The tools that it may call. By default, all that the calling key may."""
    raw: bool = False
    """Whether it may use the raw layer, which neither `tools` nor the path policy holds."""
    budget: Budget | None = None
    """The most that it may use. The session's own budget holds as well."""
    name: KeyName | None = None
    """Shown in lists and in the journal."""
    expires_in_s: Annotated[int, Field(ge=1, le=_DAY_S)] = 3600
    """An hour by default. It never outlasts the key that made it."""
