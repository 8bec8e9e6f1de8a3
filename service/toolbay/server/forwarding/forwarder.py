"""Routes each request to the replica that owns its session."""

import asyncio
import contextlib
import hmac
import logging
import time

from starlette.types import ASGIApp, Message, Receive, Scope, Send

from toolbay.core import logs
from toolbay.core.errors import Code, Problem
from toolbay.server.errors import render
from toolbay.server.forwarding.session_lookup import find_session, pick_replica
from toolbay.server.middleware import EventStreams, is_public, starts_endless_stream
from toolbay.server.replicas.proxy import Broken, NotReached
from toolbay.server.replicas.replica import Replica
from toolbay.server.service import Service

logger = logging.getLogger(__name__)

_HEADER = b"toolbay-forwarded"
"""The replicas' shared token, the hops so far, and the caller's scheme and address."""
_MAX_HOPS = 3
_RETRY_S = 0.1
_DRAIN_S = 5.0
"""How long to wait for what a replica had sent before it left."""
_ADVICE = "The call may run on: repeat it with its Idempotency-Key."


class _Forwarded:
    """The state of one request while it is forwarded to another replica."""

    def __init__(self, send: Send, event_streams: EventStreams) -> None:
        self.limit = asyncio.timeout(None)
        self.has_answered = False
        self.replica_id: str | None = None
        self._send = send
        self._event_streams = event_streams

    def cancel(self, after_s: float = 0) -> None:
        if not self.limit.expired():
            self.limit.reschedule(asyncio.get_running_loop().time() + after_s)

    async def send(self, message: Message) -> None:
        self.has_answered = True
        if starts_endless_stream(message):
            self._event_streams.open.add(self)
        await self._send(message)


class Forwarder:
    """The outermost ASGI middleware. The session's own replica checks the key and logs the request."""

    def __init__(self, app: ASGIApp, service: Service, replica: Replica, event_streams: EventStreams) -> None:
        self._app = app
        self._service = service
        self._replica = replica
        self._membership = replica.membership
        self._event_streams = event_streams
        self._in_flight: set[_Forwarded] = set()
        self._membership.on_departure.append(self._cancel_requests_to)
        self._membership.on_loss.append(self._end_event_streams)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        hops, request = self._take_header(scope), _Forwarded(send, self._event_streams)
        try:
            is_own = self._is_always_local(scope) or await self._route(scope, receive, request, hops)
        except Problem as problem:
            await _fail(problem, scope, receive, request)
        except asyncio.CancelledError:
            # Only the server cancels a request from outside, when it has waited long enough at a shutdown.
            await _fail(
                Problem(Code.SHUTTING_DOWN, f"The server is stopping. {_ADVICE}"), scope, receive, request
            )
        else:
            if is_own:
                await self._app(scope, receive, send)

    def _is_always_local(self, scope: Scope) -> bool:
        host, path = dict(scope["headers"]).get(b"host", b""), scope["path"].removeprefix(scope["root_path"])
        return is_public(path) and path != "/readyz" and self._service.previews.hosts.label_in(host) is None

    async def _route(self, scope: Scope, receive: Receive, request: _Forwarded, hops: int) -> bool:
        """Forward the request if another replica owns it. Returns whether it is for this one instead."""
        deadline = time.monotonic() + self._membership.lease_s + _DRAIN_S
        while True:
            await self._membership.catch_up()
            if (owner := await self._owner(scope, hops)) == self._membership.id:
                return True
            if hops >= _MAX_HOPS or time.monotonic() > deadline:
                raise Problem(
                    Code.REPLICA_UNAVAILABLE, "The session's replica can't be reached. Nothing was run."
                )
            if owner and (url := self._membership.urls.get(owner)):
                try:
                    await self._forward(owner, url, scope, receive, request, hops)
                    return False
                except NotReached as error:
                    logger.warning("Can't reach a replica", extra={"url": url, "cause": str(error)})
            await self._membership.remove_dead_replicas()
            await asyncio.sleep(_RETRY_S)

    async def _owner(self, scope: Scope, hops: int) -> str | None:
        """Find the replica that should serve a request. None while the session is between two owners."""
        me, leases, remote = self._membership.id, self._replica.leases, self._replica.table.remote
        if not self._service.sessions.is_ready:
            return me
        session_id, name = find_session(scope, self._service)
        if name is not None and not hops:
            return pick_replica(name, [me, *(id_ for id_, url in self._membership.urls.items() if url)])
        if session_id in remote and leases.is_orphan(remote[session_id]):
            await leases.adopt(session_id)
        if session_id not in remote:
            return me
        return None if leases.is_orphan(record := remote[session_id]) else record.owner

    async def _forward(
        self, owner: str, url: str, scope: Scope, receive: Receive, request: _Forwarded, hops: int
    ) -> None:
        if url == self._membership.url:
            raise NotReached("it has this replica's address too; give each a replica_url of its own")
        client = scope["client"][0] if scope["client"] else ""
        value = f"{self._replica.token} {hops + 1} {scope['scheme']} {client}".encode("latin-1", "replace")
        request.replica_id, request.limit = owner, asyncio.timeout(None)
        try:
            async with request.limit:
                self._in_flight.add(request)
                await self._replica.relay.relay(url, scope, [(_HEADER, value)], receive, request.send)
        except (Broken, TimeoutError):
            raise Problem(Code.REPLICA_UNAVAILABLE, f"The session's replica went away. {_ADVICE}") from None
        finally:
            self._in_flight.discard(request)
            self._event_streams.open.discard(request)

    def _take_header(self, scope: Scope) -> int:
        """Strip the forwarding header, apply it if it is authentic, and return the hops so far."""
        values = [value for name, value in scope["headers"] if name == _HEADER]
        if not values:
            return 0
        scope["headers"] = [header for header in scope["headers"] if header[0] != _HEADER]
        token, *fields = values[-1].split(b" ", 3)
        if not hmac.compare_digest(token, self._replica.token.encode()):
            return 0
        hops, scheme, client = (field.decode("latin-1") for field in (*fields, b"")[:3])
        scope["scheme"], scope["client"] = scheme, (client, 0)
        return int(hops)

    def _cancel_requests_to(self, replica_id: str) -> None:
        for request in self._in_flight:
            if request.replica_id == replica_id:
                request.cancel(_DRAIN_S)

    async def _end_event_streams(self) -> None:
        """End the event streams, whose journals may now grow elsewhere. Their readers reconnect."""
        self._event_streams.end_all()


async def _fail(problem: Problem, scope: Scope, receive: Receive, request: _Forwarded) -> None:
    """Answer with the problem. If a response has begun, returning without its end cuts the connection."""
    logs.request_id.set(logs.new_request_id())
    logger.warning("A request was not served", extra={"code": problem.code})
    if not request.has_answered:
        with contextlib.suppress(OSError):
            await render(problem)(scope, receive, request.send)
