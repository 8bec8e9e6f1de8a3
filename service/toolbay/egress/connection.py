"""Serves one connection that a command made to the proxy or to a credential's URL."""

import asyncio
import contextlib
import time
from http import HTTPStatus
from typing import Any, Protocol
from urllib.parse import quote_from_bytes

import h11

from toolbay.access.credentials import LiveCredential
from toolbay.backends.agent.tunnel import Tunnel, TunnelBroken
from toolbay.core.errors import Problem
from toolbay.core.headers import MAX_HEAD_BYTES, end_to_end, without
from toolbay.core.hosts import Destination, Origin
from toolbay.egress.decisions import Cause, Flow, Refusal
from toolbay.egress.dialer import Dialer, Outbound
from toolbay.egress.environment import LOOPBACK_HOSTS
from toolbay.egress.inject import Injector
from toolbay.egress.messages import Peer, forward, run_together
from toolbay.egress.resolver import SessionResolver
from toolbay.schemas.events import EventType
from toolbay.schemas.network import PROXY_PORT
from toolbay_agent.raw.egress import Arrival

_SILENT_CLIENT_S = 60
"""For a client that has said nothing yet, or all that it will. It may well be gone."""
_REFUSAL_TIMEOUT_S = 5
_ASCII = bytes(range(128))
_REUSE_S = 2
"""Servers close a waiting connection after as little as this, and a request sent just then is lost."""


class ConnectionOwner(Protocol):
    """What a connection needs of its gateway, which documents each member."""

    dialer: Dialer

    @property
    def resolve(self) -> SessionResolver: ...

    def credential_at(self, port: int) -> LiveCredential | None: ...

    def check(self, flow: Flow) -> None: ...

    def record(self, kind: EventType, data: dict[str, Any]) -> asyncio.Future[None]: ...

    async def record_denial(self, flow: Flow | None, refusal: Refusal) -> None: ...

    async def explain(self, arrival: Arrival, reason: str) -> None: ...


class Connection:
    def __init__(
        self, gateway: ConnectionOwner, arrival: Arrival, tunnel: Tunnel, excess: Refusal | None
    ) -> None:
        """With `excess`, it is over a limit, and is read only to be told so."""
        self.tunnel = tunnel
        self.flow: Flow | None = None
        self._gateway = gateway
        self._arrival = arrival
        self.excess = excess
        self._client = Peer(h11.SERVER, self._read_request, tunnel.write)
        self._outbound: Outbound | None = None
        self._upstream: Peer | None = None
        self._upstream_key: tuple[str | None, Destination] | None = None
        self._reusable_until = 0.0
        self._cut: asyncio.Future[Refusal] = asyncio.get_running_loop().create_future()
        self._last_activity = (0, 0), time.monotonic()

    async def run(self) -> None:
        """Serve the connection. An unclean end resets the client, so it can't take a part for the whole."""
        try:
            with contextlib.suppress(OSError):
                try:
                    await run_together(self._serve(), self._until_cut())
                except Refusal as refusal:
                    await self._refuse(refusal)
        finally:
            # A client that has all that it wanted often leaves before the upstream's last bytes.
            self.record_closed(None if self._client.has_ended else "The connection broke.")
            self.close_upstream()
            self.tunnel.close()

    def cut(self, refusal: Refusal) -> None:
        """End the connection. From now on nothing more goes out."""
        if not self._cut.done():
            self._cut.set_result(refusal)
            if self._outbound:
                self._outbound.abort()

    def close_upstream(self) -> None:
        """Close the upstream, which is otherwise kept for the next request."""
        if self._outbound:
            self._outbound.close()
        self._outbound = self._upstream = None

    def is_idle(self, timeout_s: float) -> bool:
        """Whether nothing has moved for too long. It must be asked regularly."""
        counts = self.tunnel.bytes_read, self.tunnel.bytes_written
        if counts != self._last_activity[0]:
            self._last_activity = counts, time.monotonic()
        if self.excess:
            timeout_s = min(timeout_s, _REFUSAL_TIMEOUT_S)
        elif self._client.has_ended or not self.tunnel.bytes_read:
            timeout_s = min(timeout_s, _SILENT_CLIENT_S)
        return time.monotonic() - self._last_activity[1] > timeout_s

    def record_closed(self, error: str | None) -> None:
        """Journal the end of the flow, if its start was journalled."""
        flow, self.flow = self.flow, None
        if flow and flow.is_journalled:
            self._gateway.record(EventType.NETWORK_CLOSED, flow.outcome() | {"error": error})

    async def _until_cut(self) -> None:
        raise await asyncio.shield(self._cut)

    async def _serve(self) -> None:
        try:
            while isinstance(request := await self._client.receive(), h11.Request):
                flow = self.flow = self._parse_flow(request)
                outbound = await self._admit(flow)
                if flow.scheme is None:
                    await self._splice(outbound)
                else:
                    await self._forward(request, flow, outbound)
                self.record_closed(None)
                if not self._client.start_next_cycle():
                    break
        except h11.RemoteProtocolError:
            if self._client.has_ended:
                return
            raise Refusal(
                Cause.BAD_REQUEST,
                f"The proxy takes valid HTTP/1.1, with a head of at most {MAX_HEAD_BYTES // 1024} KiB. "
                "Its URL, like a credential's, starts with http://, also for HTTPS.",
            ) from None
        self.close_upstream()
        await self.tunnel.finish()

    async def _read_request(self) -> bytes:
        """Read from the client, percent-encoding non-ASCII URLs, which curl and wget send and h11 refuses."""
        data, parser = await self.tunnel.read(), self._client.parser
        if parser.their_state is not h11.IDLE or b"\n" in parser.trailing_data[0]:
            return data
        first_line, newline, rest = data.partition(b"\n")
        return quote_from_bytes(first_line, _ASCII).encode() + newline + rest

    def _parse_flow(self, request: h11.Request) -> Flow:
        method, target, port = request.method.decode(), request.target.decode(), self._arrival.port
        try:
            if port == PROXY_PORT and method == "CONNECT":
                return Flow(to=Destination.parse(target), method=method)
            if port == PROXY_PORT:
                origin, target = Origin.split(target)
                target = target if target.startswith("/") else f"/{target}"
                port = origin.destination.port
                # A client that ignores NO_PROXY asks the proxy for a credential's URL.
                if origin.destination.host != "127.0.0.1" or not self._gateway.credential_at(port):
                    return Flow(to=origin.destination, method=method, scheme=origin.scheme, target=target)
            if not target.startswith("/"):
                raise ValueError("a credential's URL is no proxy")
        except ValueError as error:
            raise Refusal(Cause.BAD_REQUEST, f"The request's target is not valid: {error}.") from None
        if (credential := self._gateway.credential_at(port)) is None:
            raise Refusal(Cause.NOT_GRANTED, "This session no longer has that credential.")
        scheme, to = credential.origin
        return Flow(to=to, method=method, scheme=scheme, target=target, credential=credential)

    async def _admit(self, flow: Flow) -> Outbound:
        """Check, resolve, journal, connect: no lookup until allowed, and no traffic until journalled."""
        gateway, upstream_key = self._gateway, (flow.scheme, flow.to)
        if self.excess:
            raise self.excess
        gateway.check(flow)
        is_fresh = self._outbound and self._outbound.is_open and time.monotonic() < self._reusable_until
        if self._upstream_key != upstream_key or not is_fresh:
            self.close_upstream()
        hosts = [] if self._outbound else await gateway.dialer.check(flow.to, gateway.resolve)
        flow.is_journalled = True
        try:
            await gateway.record(EventType.NETWORK_ALLOWED, flow.described())
        except Problem:
            flow.is_journalled = False
            raise Refusal(Cause.UNREACHABLE, "Toolbay can't write to its journal just now.") from None
        if self._outbound is None:
            self._outbound = await gateway.dialer.connect(flow.to, hosts, flow.scheme)
            self._upstream, self._upstream_key = Peer(h11.CLIENT, self._read, self._write), upstream_key
        flow.address = self._outbound.address
        return self._outbound

    async def _splice(self, outbound: Outbound) -> None:
        async def outwards() -> None:
            data = early or await self.tunnel.read()
            while data:
                # An upstream that has hung up may still have things to say.
                with contextlib.suppress(OSError):
                    await self._write(data)
                data = await self.tunnel.read()
            self._client.has_ended = True
            outbound.write_eof()

        async def inwards() -> None:
            while data := await self._read():
                await self.tunnel.write(data)
            await self.tunnel.write_eof()
            await sending

        while not isinstance(await self._client.receive(), h11.EndOfMessage):
            pass
        await self._client.send(h11.Response(status_code=200, headers=[], reason=b"Connection established"))
        early = self._client.parser.trailing_data[0]
        sending = asyncio.ensure_future(outwards())
        await run_together(inwards(), sending)

    async def _forward(self, request: h11.Request, flow: Flow, outbound: Outbound) -> None:
        assert self._upstream
        assert flow.scheme
        assert flow.target
        origin, target = Origin(flow.scheme, flow.to), flow.target
        headers = without(end_to_end(request.headers.raw_items()), {b"host"})
        injector = Injector(flow.credential, target) if flow.credential else None
        if injector:
            headers = injector.request_headers(headers)
        if outbound.forwarder:
            headers, target = headers + outbound.forwarder.headers, f"{origin}{target}"
        # The client's own Host could name another site at the same address.
        headers = [(b"Host", origin.authority.encode()), *headers]
        request = h11.Request(method=request.method, target=target, headers=headers)
        await forward(request, self._client, self._upstream, flow, injector)
        self._reusable_until = time.monotonic() + _REUSE_S
        if not self._upstream.start_next_cycle() or self._upstream.parser.trailing_data[0]:
            self.close_upstream()

    async def _read(self) -> bytes:
        outbound, flow = self._open_ends()
        data = await outbound.read()
        self._open_ends()
        flow.received_bytes += len(data)
        return data

    async def _write(self, data: bytes) -> None:
        outbound, flow = self._open_ends()
        flow.sent_bytes += len(data)
        await outbound.write(data)

    def _open_ends(self) -> tuple[Outbound, Flow]:
        """Return the upstream and flow. Raises if cut, or that would read as the upstream's own end."""
        if self._cut.done():
            raise self._cut.result()
        if not (self._outbound and self.flow):
            raise TunnelBroken
        return self._outbound, self.flow

    async def _refuse(self, refusal: Refusal) -> None:
        """Journal and send a refusal. The command's result gets it first, as it may end with its client."""
        self.close_upstream()
        if (flow := self.flow) is None and self._cut.done():
            return
        if not (flow and flow.is_journalled):
            await self._gateway.record_denial(flow, refusal)
        self.record_closed(refusal.reason)
        await self._gateway.explain(self._arrival, refusal.reason + _advice(flow, refusal))
        if self._client.parser.our_state in (h11.IDLE, h11.SEND_RESPONSE):
            body = f"{refusal.reason}\n".encode()
            headers = [("Content-Type", "text/plain; charset=utf-8"), ("Content-Length", str(len(body)))]
            headers += [("Connection", "close"), ("Toolbay-Refusal", refusal.code)]
            reason = HTTPStatus(refusal.status).phrase
            async with asyncio.timeout(_REFUSAL_TIMEOUT_S):
                await self._client.send(
                    h11.Response(status_code=refusal.status, headers=headers, reason=reason)
                )
                # The answer to HEAD has no body.
                with contextlib.suppress(h11.LocalProtocolError):
                    await self._client.send(h11.Data(body))
                await self.tunnel.finish()


def _advice(flow: Flow | None, refusal: Refusal) -> str:
    """Give advice on loopback hosts. Some programs ignore NO_PROXY, and it lacks allowlisted hosts."""
    is_loopback = flow and not flow.credential and flow.to.host in LOOPBACK_HOSTS
    if is_loopback and refusal.cause in (Cause.NOT_ALLOWED, Cause.PRIVATE_ADDRESS):
        return " For a server in this sandbox, run the command with http_proxy and https_proxy unset."
    return ""
