"""What sessions need from the rest of the service."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

from toolbay.access.vault import Vault
from toolbay.backends.agent.channel import Channel
from toolbay.backends.base import Backend
from toolbay.core.cluster import Cluster
from toolbay.core.tasks import Tasks
from toolbay.egress.gateway import Egress
from toolbay.schemas.records import SessionRecord
from toolbay.schemas.settings.root import Settings
from toolbay.sessions.admission import Admission
from toolbay.sessions.journal_quota import JournalQuota
from toolbay.sessions.pool import Pool
from toolbay.store.journal_writer import JournalWriter
from toolbay.store.rows import Rows


class PendingApprovals(Protocol):
    """The calls awaiting approval, which end with their session."""

    def withdraw(self, session_id: str | None = None) -> None: ...

    async def withdraw_stored(self, session_id: str | None = None) -> None: ...

    async def forget_tenant(self, tenant: str) -> None: ...


@dataclass(frozen=True, kw_only=True)
class SessionDeps:
    settings: Settings
    backend: Backend
    cluster: Cluster
    rows: Rows[SessionRecord]
    writer: JournalWriter
    journal_quota: JournalQuota
    vault: Vault
    admission: Admission
    pool: Pool
    egress: Egress
    tasks: Tasks
    recover: Callable[[str, Channel | None], None]
    """Finishes the abandoned calls of the session with this id. No channel means no running sandbox."""
