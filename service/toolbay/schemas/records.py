"""The rows of the tables. The models in their JSON columns may only gain fields that have defaults."""

from dataclasses import dataclass, field
from datetime import datetime

from toolbay.core.rights import Right, Role
from toolbay.core.types import now
from toolbay.policy.budgets import Budget
from toolbay.policy.layers import Policy
from toolbay.schemas.access import Quota
from toolbay.schemas.sandboxes import SandboxId
from toolbay.schemas.sessions import SessionSpec, SessionState


@dataclass(kw_only=True)
class SessionRecord:
    """A session's row. It outlives the session for as long as the journal does."""

    id: str
    tenant: str
    state: SessionState
    backend: str
    sandbox: SandboxId
    owner: str | None = None
    """The replica that owns it, or last did. None in a store that is not shared."""
    spec: SessionSpec
    secrets: bytes | None
    """Sealed by the vault."""
    cwd: str
    boot_id: str | None = None
    """The boot id of the sandbox agent that last answered."""
    reason: str | None = None
    """Why the sandbox is not running."""
    notice: str | None = None
    """What the next tool result has to tell the model."""
    calls: int = 0
    command_ms: int = 0
    journal_bytes: int = 0
    """An estimate."""
    open_calls: str = ""
    """The ids of the calls that the journal has started and not finished, with spaces between them."""
    is_unchanged: bool = False
    """True while it is certain that no call has changed its sandbox."""
    created_at: datetime = field(default_factory=now)
    changed_at: datetime = field(default_factory=now)
    """When it entered its state."""
    active_at: datetime = field(default_factory=now)
    expires_at: datetime | None = None


@dataclass(kw_only=True)
class TenantRecord:
    name: str
    quota: Quota
    policy: Policy
    registries: bytes | None = None
    """Sealed by the vault."""
    created_at: datetime = field(default_factory=now)


@dataclass(kw_only=True)
class KeyRecord:
    id: str
    hash: str
    tenant: str
    role: Role
    rights: list[Right]
    name: str | None
    made_by: str | None = None
    session_id: str | None = None
    tools: list[str] | None = None
    budget: Budget | None = None
    calls: int = 0
    command_ms: int = 0
    created_at: datetime = field(default_factory=now)
    expires_at: datetime | None = None


@dataclass(kw_only=True)
class PullRecord:
    """A tenant pulled an image, or is pulling one."""

    id: str
    tenant: str
    repository: str
    private: bool
    """Whether the tenant's credentials were used."""
    image_id: str | None = None


@dataclass(kw_only=True)
class IdempotencyRecord:
    """The use of an idempotency key."""

    scope: str
    key: str
    fingerprint: str
    call_id: str | None = None
    boot_id: str | None = None
    """The boot id of the sandbox agent to which the call may have been sent."""
    created_at: datetime = field(default_factory=now)
    result: bytes | None = None
    """Sealed by the vault."""
