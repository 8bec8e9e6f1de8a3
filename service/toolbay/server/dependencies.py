"""How a route declares who may call it. Every route but the public ones depends on exactly one Guard."""

import contextlib
import re
from collections.abc import AsyncIterator, Callable, Sequence
from dataclasses import dataclass
from typing import Annotated, Any, cast

from fastapi import Depends, Header, Path
from starlette.requests import HTTPConnection
from starlette.types import Scope

from toolbay.calls.runner import CallRunner
from toolbay.calls.streams import Recording, Stream
from toolbay.core.errors import invalid
from toolbay.core.rights import Caller, Right
from toolbay.policy.layers import Layers, Policy
from toolbay.policy.visibility import Visibility
from toolbay.schemas.records import SessionRecord
from toolbay.server.service import Service
from toolbay_agent.definition import A, D, Operation, Tool
from toolbay_agent.models.checkpoints import Changes

IDEMPOTENCY_KEY_PATTERN = r"^[ -~]{1,200}$"
_IDEMPOTENCY_KEY = re.compile(IDEMPOTENCY_KEY_PATTERN)

SessionId = Annotated[str, Path(description="The session's id.", max_length=64)]
IdempotencyKey = Annotated[
    str | None,
    Header(
        alias="Idempotency-Key",
        description="Any text that is new for each request, such as a UUID. A repeat of the request runs "
        "nothing and gets the first result, and the work goes on if the caller hangs up.",
        pattern=IDEMPOTENCY_KEY_PATTERN,
    ),
]


def idempotency_key_of(scope: Scope) -> str | None:
    """Read the header, for a route that has no dependency injection."""
    if (given := scope["state"]["headers"].get(b"idempotency-key")) is None:
        return None
    if not _IDEMPOTENCY_KEY.fullmatch(key := str(given, "latin-1")):
        message = f"String should match pattern '{IDEMPOTENCY_KEY_PATTERN}'"
        raise invalid([{"loc": ("header", "Idempotency-Key"), "type": "value_error", "msg": message}])
    return key


def service_of(connection: HTTPConnection) -> Service:
    return cast(Service, connection.scope["state"]["service"])


def caller_of(connection: HTTPConnection) -> Caller:
    return cast(Caller, connection.scope["state"]["caller"])


async def _service(connection: HTTPConnection) -> Service:
    return service_of(connection)


TheService = Annotated[Service, Depends(_service)]


@dataclass(frozen=True, eq=False)
class Guard:
    right: Right
    tokens: bool = False
    """Whether a session token may call the route."""
    operator: bool = False
    """Whether only the operator may."""

    def check(self, caller: Caller) -> None:
        if not self.tokens:
            caller.require_key()
        if self.operator:
            caller.require_operator()


class Needs(Guard):
    """A guard that provides the caller."""

    async def __call__(self, connection: HTTPConnection) -> Caller:
        caller = caller_of(connection)
        self.check(caller)
        caller.require(self.right)
        return caller


@dataclass(frozen=True, eq=False)
class InSession(Guard):
    """A guard that provides a CallRunner for the path's session. One that the caller can't see is a 404."""

    tool: Tool[Any, Any] | None = None
    """The tool that the route calls. The session's policy may ask more or less for it than `right`."""

    async def __call__(self, connection: HTTPConnection, session_id: SessionId) -> CallRunner:
        calls = runner_in(connection.scope, session_id)
        await calls.permit(self.tool or self.right, tokens=self.tokens)
        return calls


def runner_in(scope: Scope, session_id: str) -> CallRunner:
    """Find the session that a request is about. From then on its secrets are masked in the log."""
    state = scope["state"]
    service: Service = state["service"]
    calls = service.runner(state["caller"], service.sessions.find(state["caller"], session_id))
    if calls.session.secrets:
        state["mask"] = calls.session.masker.text
    return calls


class InRecord(Guard):
    """A guard that provides the record of the path's session, also after its deletion."""

    async def __call__(self, connection: HTTPConnection, session_id: SessionId) -> SessionRecord:
        caller = caller_of(connection)
        record = await service_of(connection).sessions.find_record(caller, session_id)
        self.check(caller)
        caller.require(self.right)
        return record


Reader = Annotated[Caller, Depends(Needs(Right.READ))]
Operator = Annotated[Caller, Depends(Needs(Right.MANAGE, operator=True))]
SessionWriter = Annotated[CallRunner, Depends(InSession(Right.WRITE))]
RecordReader = Annotated[SessionRecord, Depends(InRecord(Right.READ))]


def visibility_in(service: Service, caller: Caller, record: SessionRecord) -> Callable[[], Visibility]:
    """Build a function that gives what a caller may now see of a session's calls, even a deleted one's."""
    tenant, spec = service.tenants[record.tenant], record.spec
    cached: tuple[Policy, Visibility] | None = None

    def current() -> Visibility:
        nonlocal cached
        policy = tenant.record.policy
        if cached is None or cached[0] is not policy:
            layers = Layers(service.settings.policy, policy, spec.policy, spec.workspace)
            cached = policy, service.catalog.visibility(caller, layers)
        return cached[1]

    return current


async def _visibility(record: RecordReader, connection: HTTPConnection) -> Callable[[], Visibility]:
    return visibility_in(service_of(connection), caller_of(connection), record)


RecordVisibility = Annotated[Callable[[], Visibility], Depends(_visibility)]


class RawCalls:
    """Runs raw operations for one request. A stream that is still open when the request ends is cancelled."""

    def __init__(self, calls: CallRunner, stack: contextlib.AsyncExitStack) -> None:
        self.key: str | None = None
        """The request's idempotency key. It has no effect on `open`."""
        self.throttle = calls.session.tenant.throttle
        self._calls = calls
        self._stack = stack
        self._last: Recording[Any] | Stream[Any] | None = None

    @property
    def changes(self) -> Changes | None:
        """What an automatic checkpoint found after the last operation."""
        return self._last.changes if self._last else None

    async def run(self, operation: Operation[A, D], arguments: A, input_: Sequence[bytes] | None = None) -> D:
        return (await self.record(operation, arguments, input_)).data

    async def record(
        self, operation: Operation[A, D], arguments: A, input_: Sequence[bytes] | None = None
    ) -> Recording[D]:
        """Run an operation to its end, with all of its input known and all of its output kept."""
        self._last = recording = await self._calls.operation(operation, arguments, input_, self.key)
        return recording

    async def open(self, operation: Operation[A, D], arguments: A) -> Stream[D]:
        """Start an operation that streams. It stays open while a streamed response is being sent."""
        self._last = stream = await self._stack.enter_async_context(self._calls.stream(operation, arguments))
        return stream


async def _raw(
    calls: Annotated[CallRunner, Depends(InSession(Right.RAW, tokens=True))],
) -> AsyncIterator[RawCalls]:
    async with contextlib.AsyncExitStack() as stack:
        yield RawCalls(calls, stack)


Raw = Annotated[RawCalls, Depends(_raw)]


async def _raw_once(raw: Raw, key: IdempotencyKey = None) -> RawCalls:
    raw.key = key
    return raw


RawOnce = Annotated[RawCalls, Depends(_raw_once)]
"""For a route that changes something, and so takes an idempotency key."""
