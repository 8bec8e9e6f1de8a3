"""What a caller may do."""

from dataclasses import dataclass
from datetime import datetime
from enum import StrEnum

from toolbay.core.errors import Code, Problem


class Right(StrEnum):
    """`read`: tools that only look, sessions and journals. `write`: file changes, worktrees, and the life of
    sessions. `shell`: commands. `raw`: files, archives, exec, processes and terminals for programs.
    `approve`: held calls. `manage`: the tenant's keys."""

    READ = "read"
    WRITE = "write"
    SHELL = "shell"
    RAW = "raw"
    APPROVE = "approve"
    MANAGE = "manage"


class Role(StrEnum):
    """A bundle of rights. `viewer`: read. `admin`: also write. `agent`: also shell. `owner`: all."""

    VIEWER = "viewer"
    ADMIN = "admin"
    AGENT = "agent"
    OWNER = "owner"

    @property
    def rights(self) -> frozenset[Right]:
        return _RIGHTS[self]

    def includes(self, other: "Role") -> bool:
        return self.rights >= other.rights


_RIGHTS = {
    Role.VIEWER: frozenset({Right.READ}),
    Role.ADMIN: frozenset({Right.READ, Right.WRITE}),
    Role.AGENT: frozenset({Right.READ, Right.WRITE, Right.SHELL}),
    Role.OWNER: frozenset(Right),
}


@dataclass(frozen=True, kw_only=True)
class Caller:
    """The holder of a key or of a session token."""

    key_id: str
    name: str | None
    tenant: str
    role: Role
    rights: frozenset[Right]
    is_operator: bool
    expires_at: datetime | None
    session_id: str | None
    """Set for a session token: the one session that it can see."""
    tools: frozenset[str] | None
    """The tools that a session token may call. None is all."""

    def require(self, right: Right) -> None:
        if right not in self.rights:
            kind = "session token" if self.session_id else f"key (role {self.role})"
            raise Problem(Code.FORBIDDEN, f"This {kind} does not have the `{right}` right.")

    def require_key(self) -> None:
        if self.session_id:
            raise Problem(Code.FORBIDDEN, "A session token only makes calls in its session. Use an API key.")

    def require_operator(self) -> None:
        if not self.is_operator:
            raise Problem(Code.FORBIDDEN, "Only the operator's key may do this.")
