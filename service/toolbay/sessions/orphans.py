"""Sandboxes and snapshots that the back end has and the database lacks, as after a restored backup."""

import asyncio
import contextlib
import logging
from collections.abc import AsyncIterator
from dataclasses import dataclass
from datetime import datetime
from enum import StrEnum

from toolbay.access.tenants import Tenants
from toolbay.backends.base import Description, SandboxState
from toolbay.backends.errors import BackendError, SandboxGone, SnapshotGone
from toolbay.backends.problems import backend_problems
from toolbay.core.cluster import ADMISSION
from toolbay.core.errors import Code, Problem
from toolbay.core.types import Output, Page
from toolbay.policy.budgets import Budget
from toolbay.policy.layers import Policy
from toolbay.schemas.events import Actor
from toolbay.schemas.network import Network, NetworkMode
from toolbay.schemas.sandboxes import SandboxId, SnapshotKey
from toolbay.schemas.sessions import DEFAULT_WORKSPACE, Session, SessionRequest, SessionSpec, SessionState
from toolbay.schemas.snapshots import Snapshot, SnapshotRecord
from toolbay.sessions.deps import SessionDeps
from toolbay.sessions.manager import Sessions
from toolbay.sessions.snapshots import Snapshots

logger = logging.getLogger(__name__)

_LOCK = "orphans"
_SNAPSHOT_PREFIX = "snap_"


class OrphanKind(StrEnum):
    """A `sandbox` is adopted as a session, and a `snapshot` as a snapshot."""

    SANDBOX = "sandbox"
    SNAPSHOT = "snapshot"


class Orphan(Output):
    """A sandbox or a snapshot that may hold someone's work, and of which the database has no record."""

    id: str
    """Names the orphan in routes."""
    kind: OrphanKind
    """What it is."""
    session_id: str | None
    """The session that it was made for, if the back end knows. It doesn't for one from the warm pool."""
    image: str | None
    """The image that its files were added to."""
    workspace: str
    """Its workspace."""
    created_at: datetime
    """When the back end made it."""


class OrphanPage(Page):
    items: list[Orphan]
    """In the order of their ids."""


class Adoption(Output):
    session: Session | None = None
    """The stopped session that a sandbox has become."""
    snapshot: Snapshot | None = None
    """The snapshot, under the id that it had."""


@dataclass(frozen=True)
class Survey:
    """An inventory of the back end. A name is a sandbox's id or a snapshot's key."""

    sandboxes: dict[SandboxId, SandboxState]
    snapshots: set[SnapshotKey]
    disposable: set[str]
    """Proven to contain nobody's work: never handed out, or with a stored deletion."""
    orphans: set[str]
    unconfirmed: set[str]
    """In the database, but still provisional in the back end because of a crash or an outage."""

    def id_of(self, name: str) -> str:
        return _SNAPSHOT_PREFIX + name if name in self.snapshots else name


class Orphans:
    """Finds, adopts and deletes orphans. The back end itself tracks what was never handed out, since the
    database may predate a sandbox's use: neither a missing record nor a "pooled" one proves it unused."""

    def __init__(self, deps: SessionDeps, sessions: Sessions, snapshots: Snapshots, tenants: Tenants) -> None:
        self._deps = deps
        self._backend = deps.backend
        self._sessions = sessions
        self._snapshots = snapshots
        self._tenants = tenants
        self._lock = asyncio.Lock()

    async def survey(self) -> Survey:
        deps, backend, rows = self._deps, self._backend, self._deps.rows
        deleted_earlier = await self._snapshots.deleted()
        sandboxes, snapshots = await backend.list_sandboxes(), await backend.list_snapshots()
        provisional = await backend.list_provisional()
        # A thing is listed before it is made, so one that is unlisted after the survey will stay so.
        await deps.cluster.catch_up()
        records = self._sessions.records()
        handed_out = {
            it.sandbox for it in records if it.state is not SessionState.CREATING
        } | self._snapshots.handed_out
        in_use = {it.sandbox for it in records} | deps.pool.sandboxes | self._snapshots.in_use
        unknown = {
            name for name in {*sandboxes, *snapshots} - in_use if not deps.cluster.is_marked_by_peer(name)
        }
        ended = await rows.load_each(rows.c.sandbox, unknown, rows.c.state == SessionState.DELETED)
        proven = provisional | {record.sandbox for record in ended} | await self._snapshots.deleted()
        await self._snapshots.forget_deleted(deleted_earlier - snapshots)
        return Survey(sandboxes, snapshots, unknown & proven, unknown - proven, provisional & handed_out)

    async def discard(self, name: str, survey: Survey) -> None:
        if name in survey.snapshots:
            await self._backend.remove_snapshot(SnapshotKey(name))
        else:
            await self._backend.remove(SandboxId(name))
        logger.info("Removed a sandbox or snapshot that has no owner", extra={"id": survey.id_of(name)})

    async def stop_running(self) -> None:
        async with self._locked() as survey:
            for sandbox, state in survey.sandboxes.items():
                if sandbox in survey.orphans and state is SandboxState.RUNNING:
                    with contextlib.suppress(SandboxGone):
                        await self._backend.stop(sandbox)
                    logger.warning(
                        "Stopped a sandbox that has no record. See `toolbay orphans`", extra={"id": sandbox}
                    )

    async def after(self, cursor: str | None, count: int) -> list[Orphan]:
        """List the first orphans whose ids follow the cursor."""
        found: list[Orphan] = []
        with backend_problems():
            survey = await self.survey()
            for id_, name in sorted((survey.id_of(name), name) for name in survey.orphans):
                if id_ > (cursor or "") and len(found) < count:
                    with contextlib.suppress(SandboxGone, SnapshotGone):
                        found.append((await self._describe(name, survey))[0])
        return found

    async def delete(self, orphan_id: str) -> None:
        with backend_problems():
            async with self._locked() as survey:
                await self.discard(_name_of(orphan_id, survey), survey)

    async def adopt(self, orphan_id: str, tenant: str, actor: Actor) -> Adoption:
        """Give an orphan to a tenant. No quota applies: the files exist, and refusing would free nothing."""
        with backend_problems():
            async with self._locked() as survey:
                name = _name_of(orphan_id, survey)
                try:
                    orphan, description = await self._describe(name, survey)
                except (SandboxGone, SnapshotGone):
                    raise Problem(Code.SNAPSHOT_LOST, f"{orphan_id} is no longer whole. Delete it.") from None
                if orphan.kind is OrphanKind.SNAPSHOT:
                    return Adoption(snapshot=await self._adopt_snapshot(orphan, description, tenant))
                spec = await self._spec_of(orphan, description)
                return Adoption(session=await self._sessions.adopt(SandboxId(name), spec, tenant, actor))

    @contextlib.asynccontextmanager
    async def _locked(self) -> AsyncIterator[Survey]:
        """Survey under a lock, so that no orphan is stopped or deleted after it has been adopted."""
        async with self._lock, self._deps.cluster.lock(_LOCK):
            yield await self.survey()

    async def _describe(self, name: str, survey: Survey) -> tuple[Orphan, Description]:
        backend = self._backend
        if name in survey.snapshots:
            kind, description = OrphanKind.SNAPSHOT, await backend.describe_snapshot(SnapshotKey(name))
        else:
            kind, description = OrphanKind.SANDBOX, await backend.describe(SandboxId(name))
        image = await backend.find_image(description.image_id) if description.image_id else None
        names = sorted(image.names if image else (), key=lambda it: it != backend.default_image())
        orphan = Orphan(
            id=survey.id_of(name),
            kind=kind,
            session_id=description.session_id,
            image=names[0] if names else description.image_id,
            workspace=description.workspace or DEFAULT_WORKSPACE,
            created_at=description.created_at,
        )
        return orphan, description

    async def _adopt_snapshot(self, orphan: Orphan, description: Description, tenant: str) -> Snapshot:
        async with self._deps.cluster.lock(ADMISSION):
            record = SnapshotRecord(
                id=orphan.id,
                tenant=self._tenants[tenant].name,
                backend=self._backend.name,
                session_id=orphan.session_id or "",
                name=None,
                labels={},
                image=orphan.image,
                image_id=description.image_id,
                workspace=orphan.workspace,
                user=description.user,
                keep_history=False,
                policy=None,
                size_bytes=description.size_bytes,
                created_at=orphan.created_at,
            )
            await self._snapshots.adopt(record)
        return record.view()

    async def _spec_of(self, orphan: Orphan, description: Description) -> SessionSpec:
        """Build a default spec, except for what the sandbox determines. The rest was only in the database."""
        settings, default = self._deps.settings, SessionRequest()
        limits = settings.limits.model_copy(update=description.limits)
        if "disk_mb" not in description.limits:
            # It may have had a higher limit than the default, under which it would be stopped at once.
            with contextlib.suppress(BackendError):
                used_mb = await self._backend.used_bytes(SandboxId(orphan.id)) >> 20
                limits = limits.model_copy(update={"disk_mb": max(limits.disk_mb, 2 * used_mb)})
        return SessionSpec(
            image=orphan.image,
            image_id=description.image_id,
            workspace=orphan.workspace,
            user=description.user,
            env={},
            labels={},
            limits=limits,
            preset=default.preset,
            context=default.context,
            policy=Policy(),
            network=Network(mode=NetworkMode(description.network)),
            budget=Budget(),
            idle_timeout_s=settings.lifetimes.idle_timeout_s,
        )


def _name_of(orphan_id: str, survey: Survey) -> str:
    for name in survey.orphans:
        if survey.id_of(name) == orphan_id:
            return name
    raise Problem(Code.ORPHAN_NOT_FOUND, f"There is no orphan {orphan_id}.")
