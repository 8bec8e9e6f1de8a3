"""One session, as the running service holds it."""

import asyncio
import contextlib
import time
from collections.abc import Callable, Coroutine, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import pydantic_core

from toolbay.access.tenants import LiveTenant
from toolbay.access.vault import Vault
from toolbay.backends.agent.channel import Channel, ChannelClosed
from toolbay.backends.agent.link import Link, ask
from toolbay.backends.base import Backend, BackendError, BackendUnavailable, Capability, SandboxGone
from toolbay.backends.errors import backend_problems, unreachable
from toolbay.core.cluster import ADMISSION, Cluster, session_moved
from toolbay.core.errors import Code, Problem
from toolbay.core.tasks import Tasks
from toolbay.core.types import now
from toolbay.egress.gateway import Egress, Gateway
from toolbay.policy.budgets import Meter
from toolbay.policy.layers import Layers
from toolbay.policy.masking import marked_event
from toolbay.schemas.events import Actor, EventType, bounded
from toolbay.schemas.records import SessionRecord
from toolbay.schemas.sessions import CheckpointMode, SessionState
from toolbay.schemas.settings.root import Settings
from toolbay.sessions.admission import Admission
from toolbay.sessions.journal_quota import JournalQuota
from toolbay.sessions.open_calls import OpenCalls
from toolbay.sessions.pool import Pool, default_environment
from toolbay.store.journal_writer import SESSION_COLUMNS, Entry, JournalWriter
from toolbay.store.reserve import Room
from toolbay.store.rows import Rows
from toolbay.store.statements import Change, size_of
from toolbay_agent.definition import MAX_PATH_CHARS, A, D, Operation
from toolbay_agent.errors import ErrorCode
from toolbay_agent.raw.control import Identity
from toolbay_agent.session import Setup
from toolbay_agent.text.masking import Masker

MAX_OPEN_CALLS = 128

T = TypeVar("T")

_EVENT_OVERHEAD_BYTES = 500
_SAVE_RETRY_S = 1
_TRANSITIONS = {
    (SessionState.CREATING, SessionState.RUNNING): EventType.SESSION_CREATED,
    (SessionState.RUNNING, SessionState.STOPPED): EventType.SESSION_STOPPED,
    (SessionState.STOPPED, SessionState.RUNNING): EventType.SESSION_STARTED,
    (SessionState.RUNNING, SessionState.LOST): EventType.SESSION_LOST,
    (SessionState.STOPPED, SessionState.LOST): EventType.SESSION_LOST,
    (SessionState.LOST, SessionState.STOPPED): EventType.SESSION_STOPPED,
    (SessionState.RUNNING, SessionState.DELETED): EventType.SESSION_DELETED,
    (SessionState.STOPPED, SessionState.DELETED): EventType.SESSION_DELETED,
    (SessionState.LOST, SessionState.DELETED): EventType.SESSION_DELETED,
}
_WHAT_IS_LOST = (
    "Files, the working directory and exported variables are kept. Every process that was running, in the "
    "background too, is gone."
)
_WHAT_IS_LOST_WITH_THE_ROOT = (
    "The workspace, the home directory, /tmp, the working directory and exported variables are kept. Changes "
    "to other files, such as system packages, are gone, and so is every process that was running."
)


@dataclass(frozen=True, kw_only=True)
class SessionDeps:
    """What all sessions of a service use."""

    settings: Settings
    backend: Backend
    cluster: Cluster
    elsewhere: dict[str, SessionRecord]
    """The sessions that this replica does not hold, as of their last change of state or settings."""
    rows: Rows[SessionRecord]
    journal: JournalWriter
    journals: JournalQuota
    vault: Vault
    admission: Admission
    pool: Pool
    egress: Egress
    tasks: Tasks
    recover: Callable[["LiveSession", Channel | None], None]
    """Finishes the calls that nobody attends to. There is no channel if the sandbox is not running."""


class LiveSession:
    """A state is set in memory first, with no await since its check, and then stored with its event."""

    def __init__(
        self, record: SessionRecord, tenant: LiveTenant, shared: SessionDeps, masker: Masker | None = None
    ) -> None:
        self.id = record.id
        self.record = record
        self.tenant = tenant
        self.secrets: dict[str, str] = shared.vault.open_map(record.secrets)
        self.masker = masker or Masker(self.secrets)
        self.meter = Meter("session", record.spec.budget, record.calls, record.command_ms)
        self.home = self.cwd = "/"
        """As the agent last gave them. The record's `cwd` is for showing, and has secrets masked."""
        self.is_closing = False
        """The service is shutting down, so calls are left to run on."""
        self.open_calls = OpenCalls(record)
        self.link = Link(shared.backend, record.sandbox, self, shared.settings.agent_patience_s)
        self.gateway = Gateway(self, shared.egress)
        self.lock = asyncio.Lock()
        """Held while the sandbox is stopped, woken or removed."""
        self.saving: asyncio.Task[None] | None = None
        """Done once the last change of the record is in the store."""
        self._shared = shared
        self._epoch: int | None = shared.cluster.epoch
        self._activities = 0
        self._tracked: dict[str, asyncio.Task[Any]] = {}
        self.apply_policy()

    def apply_policy(self) -> None:
        """Take up a change to the session or its tenant."""
        spec, tenant = self.record.spec, self.tenant.record
        self.policy = Layers(self._shared.settings.policy, tenant.policy, spec.policy, spec.workspace)
        self.meter.change(spec.budget.within(tenant.quota.session_budget))
        self.link.reconfigure()
        self.gateway.refresh()

    # Replicas

    @property
    def is_released(self) -> bool:
        return self._epoch != self._shared.cluster.epoch

    def release(self) -> None:
        """Leave the session, and its running calls, to whichever replica takes it next."""
        self._epoch, self.is_closing = None, True
        self.gateway.detach("The session passed to another replica.")

    def require_held(self) -> None:
        if self.is_released:
            raise session_moved()
        self._shared.cluster.require_lease()

    # Calls

    def require_usable(self) -> None:
        self.require_held()
        state = self.record.state
        if state is SessionState.DELETED:
            raise Problem(Code.SESSION_NOT_FOUND, f"There is no session {self.id}.")
        if state is SessionState.CREATING:
            raise Problem(Code.SESSION_NOT_READY, "The session is still being created. Try again shortly.")
        if state is SessionState.LOST:
            raise Problem(Code.SESSION_LOST, f"{self.record.reason} Delete this session and create another.")

    async def channel(self, actor: Actor | None = None) -> Channel:
        """A channel with room for one more call. Wakes the session if it is stopped."""
        channel = self.link.ready if self.record.state is SessionState.RUNNING else None
        if channel is None:
            channel = await asyncio.shield(self._shared.tasks.spawn(self._wake(actor), expected=Problem))
        if max(channel.open_calls, len(self._tracked)) >= MAX_OPEN_CALLS:
            raise Problem(Code.TOO_MANY_CALLS, f"A session runs at most {MAX_OPEN_CALLS} calls at once.")
        return channel

    async def reconnect(self) -> Channel | None:
        """A new channel for a call that lost its own, or None. Never wakes the session."""
        deadline = time.monotonic() + self._shared.settings.agent_patience_s
        pause_s = 0.02
        while self.record.state is SessionState.RUNNING:
            await asyncio.sleep(pause_s := min(pause_s * 2, 1))
            try:
                if self.record.state is SessionState.RUNNING:
                    return await self.link.channel()
            except SandboxGone:
                await self.lose()
            except (BackendUnavailable, ChannelClosed) as error:
                if time.monotonic() > deadline:
                    raise unreachable(error) from None
        return None

    def restart_soon(self) -> None:
        """Don't leave a sandbox whose agent is unwell to run on until the next call."""
        self._shared.tasks.spawn(self.reconnect(), expected=(Problem, BackendError))

    async def ask(self, operation: Operation[A, D], arguments: A) -> D:
        """A request of the service's own: outside policy and journal, no activity, and it wakes nothing."""
        with backend_problems():
            if self.record.state is not SessionState.RUNNING:
                raise Problem(ErrorCode.NOT_RUNNING, f"The session is {self.record.state}.")
            channel = await self.link.channel()
            return await ask(channel, operation, arguments, self._shared.settings.agent_patience_s)

    def track(self, call_id: str, work: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
        """Run the part of a call that goes on without its caller."""
        task = self._tracked[call_id] = self._shared.tasks.spawn(work, expected=Problem)

        def ended(_: object) -> None:
            if self._tracked.get(call_id) is task:
                del self._tracked[call_id]
                self.open_calls.abandon(call_id)

        task.add_done_callback(ended)
        return task

    def spawn(self, work: Coroutine[Any, Any, None]) -> None:
        """Do something for the session that is no activity."""
        self._shared.tasks.spawn(work)

    def is_tracking(self, call_id: str) -> bool:
        return call_id in self._tracked

    async def finished(self, call_id: str) -> None:
        if task := self._tracked.get(call_id):
            await asyncio.shield(task)

    @property
    def is_busy(self) -> bool:
        return bool(self._activities or self._tracked)

    @contextlib.contextmanager
    def activity(self) -> Iterator[None]:
        self._activities += 1
        try:
            yield
        finally:
            self._activities -= 1
            self.record.active_at = now()

    def note_cwd(self, cwd: str) -> None:
        self.cwd = cwd[:MAX_PATH_CHARS].replace("\0", "")
        self.record.cwd = self.masker.head(cwd.replace("\0", ""), MAX_PATH_CHARS)

    def take_notice(self) -> str | None:
        """What the model has yet to hear about the sandbox's last start."""
        if self.record.state is not SessionState.RUNNING:
            return None
        notice, self.record.notice = self.record.notice, None
        return notice

    # The journal

    @property
    def has_journal(self) -> bool:
        """A session's journal begins with its creation."""
        return self.record.state is not SessionState.CREATING

    @property
    def max_field_chars(self) -> int:
        """How much the journal keeps of an argument."""
        return self._shared.settings.journal.max_field_chars

    @property
    def is_journal_full(self) -> bool:
        """Whether it is past its own limit, its tenant's, or the store's."""
        is_store_full = self._shared.journals.database.room is not Room.EVERYTHING
        return is_store_full or self.tenant.is_full or self._is_past_own_limit

    @property
    def _is_past_own_limit(self) -> bool:
        return self.record.journal_bytes >= self._shared.settings.journal.max_session_mb << 20

    async def require_room(self, *, is_rescue: bool = False) -> None:
        """Refuse to add to a journal that is full, unless that is to get files out or to free space."""
        if is_rescue:
            await self._shared.journals.database.require_room(Room.DOWNLOADS)
            return
        await self._shared.journals.require_room(self.tenant)
        if self._is_past_own_limit:
            raise Problem(
                Code.JOURNAL_FULL,
                "This session's journal is full, so it takes no more calls. Fork it, or download its files.",
            )

    def record_event(
        self,
        kind: EventType,
        data: dict[str, Any],
        *,
        actor: Actor | None = None,
        call_id: str | None = None,
        tool: str | None = None,
        also: Sequence[Change] = (),
    ) -> asyncio.Future[None]:
        """Append to the journal, and with it store what calls change in the session's record."""
        if self.is_released:
            return self._shared.journal.refuse(session_moved())
        record = self.record
        if call_id is not None:
            record.active_at = now()
            self.open_calls.note(kind, call_id)
        record.calls, record.command_ms = self.meter.calls, self.meter.command_ms
        plain = marked_event(data) if self.masker else pydantic_core.to_jsonable_python(data)
        data = bounded(plain, self._shared.settings.journal, self.masker)
        size_bytes = len(pydantic_core.to_json(data)) + _EVENT_OVERHEAD_BYTES
        record.journal_bytes += size_bytes
        self.tenant.journal_bytes += size_bytes + size_of(also)
        entry = Entry(
            session_id=self.id,
            tenant=record.tenant,
            owner=record.owner,
            type=kind,
            data=data,
            actor=actor,
            call_id=call_id,
            tool=tool,
            columns={name: getattr(record, name) for name in SESSION_COLUMNS},
            size_bytes=size_bytes,
            also=also,
        )
        return self._shared.journal.append(entry)

    def save(
        self, kind: EventType, data: dict[str, Any], actor: Actor | None, also: Sequence[Change] = ()
    ) -> asyncio.Future[None]:
        """Store the whole record, together with the event that says what changed.

        The change holds in memory already, so a failure is tried again, without `also`, until it is stored.
        """

        def attempt(*more: Change) -> asyncio.Future[None]:
            return self.record_event(
                kind, data, actor=actor, also=[self._shared.rows.updating(self.record), *more]
            )

        async def persist(stored: asyncio.Future[None]) -> None:
            while True:
                try:
                    return await stored
                except Problem as problem:
                    if problem.has(Code.REPLICA_UNAVAILABLE):
                        raise
                await asyncio.sleep(_SAVE_RETRY_S)
                stored = attempt()

        first = attempt(*also)
        self.saving = self._shared.tasks.spawn(persist(first), expected=Problem)
        return asyncio.shield(first)

    # States

    def enter(self, state: SessionState, reason: str | None = None) -> EventType:
        """Change the state in memory. Returns the event to `save` it with."""
        kind = _TRANSITIONS[self.record.state, state]
        if state is not SessionState.RUNNING:
            self.gateway.detach(f"The session was {state}.")
        self.record.state, self.record.reason, self.record.changed_at = state, reason, now()
        if state is not SessionState.RUNNING:
            self._shared.recover(self, None)
        return kind

    async def stop(self, reason: str, actor: Actor | None, unless: Callable[[], bool] = bool) -> None:
        """End the sandbox's processes and keep its files. `reason` is a sentence for the model."""
        async with self.lock:
            self.require_usable()
            if self.record.state is SessionState.RUNNING:
                if unless():
                    return
                self.record.notice = f"{reason} It has been started again. {self._what_is_lost()}"
                await self.save(self.enter(SessionState.STOPPED, reason), {"reason": reason}, actor)
            await self.link.close()
            with backend_problems(), contextlib.suppress(SandboxGone):
                await self._shared.backend.stop(self.record.sandbox)

    def _what_is_lost(self) -> str:
        keeps_all = Capability.KEEPS_ALL_FILES in self._shared.backend.capabilities
        return _WHAT_IS_LOST if keeps_all else _WHAT_IS_LOST_WITH_THE_ROOT

    async def lose(self) -> None:
        """The back end has said that the sandbox does not exist."""
        if self.record.state in (SessionState.RUNNING, SessionState.STOPPED):
            reason = "The session's sandbox was removed from outside Toolbay, with its files."
            await self.save(self.enter(SessionState.LOST, reason), {"reason": reason}, None)

    async def _wake(self, actor: Actor | None) -> Channel:
        async with self.lock:
            self.require_usable()
            record = self.record
            if record.state is SessionState.STOPPED:
                async with self._shared.cluster.lock(ADMISSION):
                    self.require_usable()
                    self._shared.admission.check(
                        record.tenant, self.tenant.record.quota, record.spec.limits, is_new=False
                    )
                    record.boot_id, record.active_at = None, now()
                    await self.save(self.enter(SessionState.RUNNING), {}, actor)
            self.require_usable()
            connecting = asyncio.ensure_future(self.link.channel())
        with backend_problems():
            try:
                return await connecting
            except SandboxGone:
                await self.lose()
                self.require_usable()
                raise

    # What the link needs

    def setup(self) -> Setup:
        spec = self.record.spec
        is_limited = Capability.LIMITS in self._shared.backend.capabilities
        return Setup(
            workspace=spec.workspace,
            default_env=default_environment(self._shared.backend, spec.limits),
            env=spec.env | self.secrets,
            secrets=list(self.secrets.values()),
            secret_names=list(self.secrets),
            auto_checkpoints=spec.checkpoints is CheckpointMode.AUTO,
            policy=self.policy.for_agent,
            memory_mb=spec.limits.memory_mb if is_limited else None,
            pids=spec.limits.pids if Capability.PROCESS_LIMIT in self._shared.backend.capabilities else None,
            disk_mb=spec.limits.disk_mb if is_limited else None,
            **self.gateway.setup(),
        )

    async def connected(self, channel: Channel, identity: Identity, restarted_for: str | None) -> None:
        record = self.record
        self.home = identity.home[:MAX_PATH_CHARS]
        self.note_cwd(identity.cwd)
        earlier, record.boot_id = record.boot_id, channel.boot_id
        if earlier is None:
            if record.state is not SessionState.CREATING:
                await self._shared.rows.save(record, "boot_id", is_synced=False)
        elif earlier != channel.boot_id:
            reason = (
                f"The sandbox's agent failed ({restarted_for})." if restarted_for else "The sandbox ended."
            )
            record.notice = f"{reason} It has been restarted. {self._what_is_lost()}"
            await self.save(EventType.SESSION_RESTARTED, {"reason": reason}, None)
        self.gateway.attach(channel)
        self._shared.recover(self, channel)
