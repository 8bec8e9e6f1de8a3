"""Gets each request to the replica that holds its session."""

import asyncio
import contextlib
import hmac
import logging
import secrets
import time

from starlette.types import ASGIApp, Message, Receive, Scope, Send

from toolbay.core import logs
from toolbay.core.errors import Code, Problem
from toolbay.server.errors import render
from toolbay.server.forwarding.session_lookup import address, meeting_point
from toolbay.server.middleware import EventStreams, is_public
from toolbay.server.replicas.proxy import Broken, NotReached
from toolbay.server.replicas.replica import Replica
from toolbay.server.service import Service

logger = logging.getLogger(__name__)

_HEADER = b"toolbay-forwarded"
"""The replicas' shared token, the hops so far, and the caller's scheme and address."""
_MAX_HOPS = 3
_RETRY_S = 0.1
_LAST_BYTES_S = 5.0
"""For what a replica had sent before it left."""
_REPEAT = "The call may run on: repeat it with its Idempotency-Key."


class _Passage:
    """One request, as far as it is another replica's."""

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
        if dict(message.get("headers", ())).get(b"content-type", b"").startswith(b"text/event-stream"):
            self._event_streams.open.add(self)
        await self._send(message)


class Forwarder:
    """Plain ASGI around everything else. The session's own replica checks the key and keeps the log."""

    def __init__(self, app: ASGIApp, service: Service, replica: Replica, event_streams: EventStreams) -> None:
        self._app = app
        self._service = service
        self._replica = replica
        self._membership = replica.membership
        self._event_streams = event_streams
        self._passages: set[_Passage] = set()
        self._membership.on_departure.append(self._end_passages_to)
        self._membership.on_loss.append(self._end_event_streams)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        hops, passage = self._take_header(scope), _Passage(send, self._event_streams)
        try:
            is_own = self._needs_no_news(scope) or await self._route(scope, receive, passage, hops)
        except Problem as problem:
            await _fail(problem, scope, receive, passage)
        except asyncio.CancelledError:
            # Only the server cancels a request from outside, when it has waited long enough at a shutdown.
            await _fail(
                Problem(Code.SHUTTING_DOWN, f"The server is stopping. {_REPEAT}"), scope, receive, passage
            )
        else:
            if is_own:
                await self._app(scope, receive, send)

    def _needs_no_news(self, scope: Scope) -> bool:
        host, path = dict(scope["headers"]).get(b"host", b""), scope["path"].removeprefix(scope["root_path"])
        return is_public(path) and path != "/readyz" and self._service.previews.hosts.label_in(host) is None

    async def _route(self, scope: Scope, receive: Receive, passage: _Passage, hops: int) -> bool:
        """Returns whether the request is for this replica. If not, it has been answered."""
        deadline = time.monotonic() + self._membership.lease_s + _LAST_BYTES_S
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
                    await self._forward(owner, url, scope, receive, passage, hops)
                    return False
                except NotReached as error:
                    logger.warning("Can't reach a replica", extra={"url": url, "cause": str(error)})
            await self._membership.bury_the_dead()
            await asyncio.sleep(_RETRY_S)

    async def _owner(self, scope: Scope, hops: int) -> str | None:
        """None while the session is between two owners."""
        me, leases, remote = self._membership.id, self._replica.leases, self._replica.table.remote
        if not self._service.sessions.is_ready:
            return me
        session_id, name = address(scope, self._service)
        if name is not None and not hops:
            return meeting_point(name, [me, *(id_ for id_, url in self._membership.urls.items() if url)])
        if session_id in remote and leases.is_orphan(remote[session_id]):
            await leases.adopt(session_id)
        if session_id not in remote:
            return me
        return None if leases.is_orphan(record := remote[session_id]) else record.owner

    async def _forward(
        self, owner: str, url: str, scope: Scope, receive: Receive, passage: _Passage, hops: int
    ) -> None:
        if url == self._membership.url:
            raise NotReached("it has this replica's address too; give each a replica_url of its own")
        client = scope["client"][0] if scope["client"] else ""
        mark = f"{self._replica.token} {hops + 1} {scope['scheme']} {client}".encode("latin-1", "replace")
        passage.replica_id, passage.limit = owner, asyncio.timeout(None)
        try:
            async with passage.limit:
                self._passages.add(passage)
                await self._replica.relay.relay(url, scope, [(_HEADER, mark)], receive, passage.send)
        except (Broken, TimeoutError):
            raise Problem(Code.REPLICA_UNAVAILABLE, f"The session's replica went away. {_REPEAT}") from None
        finally:
            self._passages.discard(passage)
            self._event_streams.open.discard(passage)

    def _take_header(self, scope: Scope) -> int:
        """Returns the hops so far."""
        marks = [value for name, value in scope["headers"] if name == _HEADER]
        if not marks:
            return 0
        scope["headers"] = [header for header in scope["headers"] if header[0] != _HEADER]
        token, *facts = marks[-1].split(b" ", 3)
        if not hmac.compare_digest(token, self._replica.token.encode()):
            return 0
        hops, scheme, client = (fact.decode("latin-1") for fact in (*facts, b"")[:3])
        scope["scheme"], scope["client"] = scheme, (client, 0)
        return int(hops)

    def _end_passages_to(self, replica_id: str) -> None:
        for passage in self._passages:
            if passage.replica_id == replica_id:
                passage.cancel(_LAST_BYTES_S)

    async def _end_event_streams(self) -> None:
        """Their journals may grow elsewhere from now on. Their readers connect again."""
        self._event_streams.end_all()


async def _fail(problem: Problem, scope: Scope, receive: Receive, passage: _Passage) -> None:
    """If a response has begun, returning without its end cuts the connection."""
    logs.request_id.set(f"req_{secrets.token_hex(10)}")
    logger.warning("A request was not served", extra={"code": problem.code})
    if not passage.has_answered:
        with contextlib.suppress(OSError):
            await render(problem)(scope, receive, passage.send)
