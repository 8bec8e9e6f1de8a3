"""Puts the parts of a running service together, and takes them apart again."""

import asyncio
import contextlib
import fcntl
import os
import sys
from collections.abc import AsyncIterator, Collection, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from toolbay.access.credentials import CredentialRecord, Credentials
from toolbay.access.idempotency import Idempotency
from toolbay.access.keys import Keys, new_secret
from toolbay.access.tenants import Tenants
from toolbay.access.vault import API_KEY_FILE, ENCRYPTION_KEY_FILE, Vault, WrongKey, read_key, write_key
from toolbay.backends.base import Backend, BackendContext, Capability, Progress
from toolbay.backends.errors import BackendError, BackendUnavailable
from toolbay.backends.factory import choose_backend
from toolbay.calls.approvals import Approvals
from toolbay.calls.cancellations import Cancellations
from toolbay.calls.catalog import Catalog
from toolbay.calls.gate import Gate
from toolbay.calls.metrics import Metrics
from toolbay.calls.pipeline import Pipeline
from toolbay.calls.recall.search import Recall
from toolbay.calls.recovery import Recovery
from toolbay.calls.runner import CallRunner
from toolbay.core.cluster import ACCESS, Cluster
from toolbay.core.errors import Problem, StartupError
from toolbay.core.rights import Caller
from toolbay.core.tasks import Tasks
from toolbay.egress.dialer import Dialer
from toolbay.egress.gateway import Egress
from toolbay.policy.hooks import Hooks
from toolbay.schemas.events import EventType
from toolbay.schemas.records import IdempotencyRecord, KeyRecord, PullRecord, SessionRecord, TenantRecord
from toolbay.schemas.sandboxes import Host
from toolbay.schemas.sessions import SessionState
from toolbay.schemas.settings.root import Settings
from toolbay.sessions.admission import Admission
from toolbay.sessions.deps import SessionDeps
from toolbay.sessions.disk import DiskAdmission, DiskWatchdog
from toolbay.sessions.forks import Forks
from toolbay.sessions.images import Images
from toolbay.sessions.journal_quota import JournalQuota
from toolbay.sessions.leases import Leases
from toolbay.sessions.manager import Sessions
from toolbay.sessions.orphans import Orphans
from toolbay.sessions.pool import Pool
from toolbay.sessions.previews.manager import Previews
from toolbay.sessions.session import LiveSession
from toolbay.sessions.snapshots import Snapshots
from toolbay.sessions.spec import Planner
from toolbay.sessions.sweeper import Sweeper
from toolbay.sessions.table import SessionTable
from toolbay.store import tables
from toolbay.store.database import Database
from toolbay.store.factory import open_store
from toolbay.store.journal_filter import JournalFilter
from toolbay.store.journal_reader import JournalReader
from toolbay.store.journal_writer import JournalWriter
from toolbay.store.rows import Rows

if TYPE_CHECKING:
    from toolbay.server.replicas.replica import Replica


@dataclass(frozen=True, kw_only=True)
class Service:
    settings: Settings
    instance: str
    has_sessions: bool
    """Whether the store had any at start-up."""
    backend: Backend
    cluster: Cluster
    replica: "Replica | None"
    """None unless the store is shared."""
    images: Images
    tenants: Tenants
    keys: Keys
    sessions: Sessions
    snapshots: Snapshots
    forks: Forks
    admission: Admission
    approvals: Approvals
    egress: Egress
    previews: Previews
    recall: Recall
    catalog: Catalog
    idempotency: Idempotency
    cancellations: Cancellations
    pipeline: Pipeline
    recovery: Recovery
    journal: JournalReader
    journal_quota: JournalQuota
    journal_filter: JournalFilter
    metrics: Metrics
    orphans: Orphans
    sweeper: Sweeper
    disk: DiskWatchdog
    tasks: Tasks

    def runner(self, caller: Caller, session: LiveSession) -> CallRunner:
        return CallRunner(
            caller, session, self.pipeline, self.recovery, self.catalog, self.keys, self.idempotency
        )

    async def prepare(self, progress: Progress, port: int) -> None:
        """Do the slow part of start-up, during which the server already answers `/healthz`."""
        try:
            host = await self._prepare_backend(progress)
            await self.disk.start()
            await self.sessions.open(host)
            if self.replica:
                await self.replica.advertise(self.settings, port)
                self.tasks.spawn(self.replica.leases.keep_adopting())
        except (BackendError, Problem) as error:
            raise StartupError(str(error)) from None
        self.tasks.spawn(self.sweeper.run())
        self.tasks.spawn(self.recall.prune_indexes(self.settings.lifetimes.sweep_interval_s))

    async def _prepare_backend(self, progress: Progress) -> Host:
        """Prepare the back end. With stored sessions, wait if it is unreachable: that is only an outage."""
        last_error = None
        while True:
            try:
                return await self.backend.prepare(progress)
            except (BackendUnavailable, Problem) as error:
                if not (self.has_sessions or isinstance(error, Problem)):
                    raise
                if last_error != str(error):
                    part = "database" if isinstance(error, Problem) else "back end"
                    progress(f"Waiting for the {part}. {(last_error := str(error))}")
                await asyncio.sleep(1)


@contextlib.asynccontextmanager
async def open_service(settings: Settings, progress: Progress) -> AsyncIterator[Service]:
    async with contextlib.AsyncExitStack() as stack:
        try:
            service = await _assemble(settings, progress, stack)
            if service.replica:
                await _follow_replicas(service, service.replica)
        except OSError as error:
            raise StartupError(
                f"Can't use the data directory {settings.data_dir}: {error.strerror}."
            ) from None
        except Problem as problem:
            raise StartupError(problem.detail) from None
        yield service


async def _follow_replicas(service: Service, replica: "Replica") -> None:
    """Keep what the service has in memory in step with the other replicas."""
    if replica.membership.urls and Capability.OUTLIVES_SERVICE not in service.backend.capabilities:
        raise StartupError(
            f"Another Toolbay uses this database. The {service.backend.name} back end has no replicas."
        )

    async def reload_tenants(names: Collection[str] | None) -> None:
        for tenant, has_new_policy in await service.tenants.reload(names):
            for session in service.sessions.owned(tenant.name):
                session.apply_policy()
                if has_new_policy and session.journal.has_begun:
                    session.journal.append(EventType.SESSION_UPDATED, {"tenant_policy": tenant.record.policy})

    async def reload_credentials(tenants: Collection[str] | None) -> None:
        await service.egress.credentials.reload(tenants)
        for session in service.sessions.owned():
            if session.record.spec.network.credentials and (
                tenants is None or session.tenant.name in tenants
            ):
                session.apply_policy()

    await replica.leases.reload(None)
    replica.membership.on_loss.append(replica.leases.drop_all)
    replica.membership.watch("tenants", reload_tenants)
    replica.membership.watch("keys", service.keys.reload)
    replica.membership.watch("credentials", reload_credentials)
    replica.membership.watch("pulls", service.images.reload)
    replica.membership.watch("snapshots", service.snapshots.reload)
    replica.membership.watch("sessions", replica.leases.reload)
    replica.membership.watch("previews", service.previews.reload)


async def _assemble(settings: Settings, progress: Progress, stack: contextlib.AsyncExitStack) -> Service:
    stack.enter_context(_lock_data_dir(settings.data_dir))
    database, instance, cluster = await open_store(settings, stack)
    vault = await _open_vault(settings, database)
    hooks = Hooks(settings.hooks)
    stack.push_async_callback(hooks.close)
    writer = JournalWriter(database, hooks)
    stack.push_async_callback(writer.close)

    rows = Rows(database, tables.sessions, SessionRecord)
    in_use = {record.backend for record in await rows.load(rows.c.state != SessionState.DELETED, limit=1)}
    backend = await choose_backend(
        BackendContext(instance=instance, settings=settings, cluster=cluster), in_use, progress
    )
    stack.push_async_callback(backend.close)

    tenants = Tenants(Rows(database, tables.tenants, TenantRecord), vault)
    keys = Keys(Rows(database, tables.keys, KeyRecord))
    images = Images(backend, Rows(database, tables.pulls, PullRecord), settings.default_image)
    approvals = Approvals(database)
    credentials = Credentials(Rows(database, tables.credentials, CredentialRecord), vault)
    await keys.open(_first_key(settings, progress))
    async with cluster.lock(ACCESS):
        for part in (tenants, credentials, images):
            await part.open()

    table, tasks = SessionTable(), Tasks()
    disk = DiskWatchdog(settings.disk, backend, table.owned, tasks)
    admission = DiskAdmission(settings.capacity, table.records, disk)
    pool = Pool(settings, backend, admission, cluster, tasks)
    stack.push_async_callback(pool.close)
    metrics = Metrics(table.owned_records, pool.counts)
    idempotency = Idempotency(Rows(database, tables.claims, IdempotencyRecord), vault, cluster, tasks)
    journal = JournalReader(database, writer)
    catalog = Catalog(settings)
    cancellations = Cancellations(idempotency, settings.lifetimes.idempotency_retention_s)
    gate = Gate(hooks, approvals)
    pipeline = Pipeline(gate, catalog, idempotency, keys, metrics)
    recovery = Recovery(pipeline, catalog, idempotency, cancellations, journal, table)
    egress = Egress(settings, Dialer(settings), credentials, tasks)
    stack.callback(egress.dialer.system.close)
    deps = SessionDeps(
        egress=egress,
        settings=settings,
        backend=backend,
        cluster=cluster,
        rows=rows,
        writer=writer,
        journal_quota=JournalQuota(database),
        vault=vault,
        admission=admission,
        pool=pool,
        tasks=tasks,
        recover=recovery.recover,
    )
    snapshots = Snapshots(deps, table, database, idempotency, disk)
    await snapshots.open()
    planner = Planner(backend, images, pool, settings)
    sessions = Sessions(deps, table, planner, tenants, keys, approvals, idempotency, snapshots)
    orphans = Orphans(deps, sessions, snapshots, tenants)
    replica = None
    if cluster.is_shared:
        from toolbay.server.replicas.replica import Replica

        replica = await Replica.open(
            deps, table, Leases(deps, table, database, tenants, keys, approvals), database
        )
        stack.push_async_callback(replica.relay.close)
    stack.push_async_callback(sessions.close)
    stack.push_async_callback(tasks.close)
    return Service(
        settings=settings,
        instance=instance,
        has_sessions=bool(in_use),
        backend=backend,
        cluster=cluster,
        replica=replica,
        images=images,
        tenants=tenants,
        keys=keys,
        sessions=sessions,
        snapshots=snapshots,
        forks=Forks(deps, sessions, snapshots, idempotency),
        admission=admission,
        approvals=approvals,
        egress=egress,
        previews=await Previews.open(settings.previews, database, vault, table, keys),
        recall=await Recall(settings.recall, database, catalog, gate, journal, keys, table).open(),
        catalog=catalog,
        idempotency=idempotency,
        cancellations=cancellations,
        pipeline=pipeline,
        recovery=recovery,
        journal=journal,
        journal_quota=deps.journal_quota,
        journal_filter=JournalFilter(journal),
        metrics=metrics,
        orphans=orphans,
        sweeper=Sweeper(deps, sessions, orphans, idempotency, database),
        disk=disk,
        tasks=tasks,
    )


@contextlib.contextmanager
def _lock_data_dir(data_dir: Path) -> Iterator[None]:
    """Lock the data directory. The kernel drops the lock when the process ends, however it ends."""
    data_dir.mkdir(mode=0o700, parents=True, exist_ok=True)
    with (data_dir / "lock").open("a+") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            file.seek(0)
            raise StartupError(
                f"Another Toolbay (process {file.read().strip()}) is using {data_dir}. "
                "Stop it, or give this one another --data-dir."
            ) from None
        file.truncate(0)
        print(os.getpid(), file=file, flush=True)
        yield


def _first_key(settings: Settings, progress: Progress) -> str:
    if settings.api_key is not None:
        return settings.api_key.get_secret_value()
    path = settings.data_dir / API_KEY_FILE
    if (key := read_key(path)) is None:
        write_key(path, key := new_secret())
        # Anything but a terminal may be a log, which more people read than the data directory.
        progress(
            f"API key (shown once, saved in {path}): {key}"
            if sys.stdout.isatty()
            else f"API key saved in {path}"
        )
    return key


async def _open_vault(settings: Settings, database: Database) -> Vault:
    """Open the vault, refusing any key but the one that the database's secrets were sealed with."""
    path = settings.data_dir / ENCRYPTION_KEY_FILE
    key = settings.encryption_key.get_secret_value() if settings.encryption_key else read_key(path)
    if key is None:
        write_key(path, key := new_secret("tbe"))
    vault = Vault(key)
    try:
        vault.open(bytes.fromhex(await database.get_or_set("encryption_check", vault.seal(b"").hex())))
    except WrongKey:
        raise StartupError(
            f"The database was written with another encryption key. Restore {path}, "
            "or set TOOLBAY_ENCRYPTION_KEY. Replicas all need the same one."
        ) from None
    return vault
