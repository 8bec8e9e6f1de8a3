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
from toolbay.egress.decisions import Cause, Passage, Refusal
from toolbay.egress.dialer import Dialer, Line
from toolbay.egress.environment import SANDBOX_ITSELF
from toolbay.egress.inject import Use
from toolbay.egress.messages import Peer, forward, together
from toolbay.egress.resolver import SessionResolver
from toolbay.schemas.events import EventType
from toolbay.schemas.network import PROXY_PORT
from toolbay_agent.raw.egress import Arrival

_SILENT_CLIENT_S = 60
"""For a client that has said nothing yet, or all that it will. It may well be gone."""
_PARTING_S = 5
_ASCII = bytes(range(128))
_REUSE_S = 2
"""Servers close a waiting connection after as little as this, and a request sent just then is lost."""


class ConnectionOwner(Protocol):
    """What a connection needs of its gateway, which documents each member."""

    dialer: Dialer

    @property
    def resolve(self) -> SessionResolver: ...

    def credential_at(self, port: int) -> LiveCredential | None: ...

    def check(self, passage: Passage) -> None: ...

    def record(self, kind: EventType, data: dict[str, Any]) -> asyncio.Future[None]: ...

    async def record_denial(self, passage: Passage | None, refusal: Refusal) -> None: ...

    async def explain(self, arrival: Arrival, reason: str) -> None: ...


class Connection:
    def __init__(
        self, gateway: ConnectionOwner, arrival: Arrival, tunnel: Tunnel, excess: Refusal | None
    ) -> None:
        """With `excess`, it is over a limit, and is read only to be told so."""
        self.tunnel = tunnel
        self.passage: Passage | None = None
        self._gateway = gateway
        self._arrival = arrival
        self.excess = excess
        self._client = Peer(h11.SERVER, self._read_request, tunnel.write)
        self._line: Line | None = None
        self._upstream: Peer | None = None
        self._leads_to: tuple[str | None, Destination] | None = None
        self._reusable_until = 0.0
        self._cut: asyncio.Future[Refusal] = asyncio.get_running_loop().create_future()
        self._moved = (0, 0), time.monotonic()

    async def run(self) -> None:
        """Unless it ends in good order, the client gets a reset, and can't take a part for the whole."""
        try:
            with contextlib.suppress(OSError):
                try:
                    await together(self._serve(), self._until_cut())
                except Refusal as refusal:
                    await self._refuse(refusal)
        finally:
            # A client that has all that it wanted often leaves before the upstream's last bytes.
            self.conclude(None if self._client.has_ended else "The connection broke.")
            self.hang_up()
            self.tunnel.close()

    def cut(self, refusal: Refusal) -> None:
        """End it. From now on nothing more goes out."""
        if not self._cut.done():
            self._cut.set_result(refusal)
            if self._line:
                self._line.abort()

    def hang_up(self) -> None:
        """Let go of the upstream, which is otherwise kept for the next request."""
        if self._line:
            self._line.close()
        self._line = self._upstream = None

    def is_idle(self, timeout_s: float) -> bool:
        """Whether nothing has moved for too long. It must be asked regularly."""
        counts = self.tunnel.bytes_read, self.tunnel.bytes_written
        if counts != self._moved[0]:
            self._moved = counts, time.monotonic()
        if self.excess:
            timeout_s = min(timeout_s, _PARTING_S)
        elif self._client.has_ended or not self.tunnel.bytes_read:
            timeout_s = min(timeout_s, _SILENT_CLIENT_S)
        return time.monotonic() - self._moved[1] > timeout_s

    def conclude(self, error: str | None) -> None:
        """Journal the end of the passage, if its beginning is there."""
        passage, self.passage = self.passage, None
        if passage and passage.is_on_record:
            self._gateway.record(EventType.NETWORK_CLOSED, passage.outcome() | {"error": error})

    async def _until_cut(self) -> None:
        raise await asyncio.shield(self._cut)

    async def _serve(self) -> None:
        try:
            while isinstance(request := await self._client.receive(), h11.Request):
                passage = self.passage = self._passage(request)
                line = await self._admit(passage)
                if passage.scheme is None:
                    await self._splice(line)
                else:
                    await self._forward(request, passage, line)
                self.conclude(None)
                if not self._client.begin_again():
                    break
        except h11.RemoteProtocolError:
            if self._client.has_ended:
                return
            raise Refusal(
                Cause.BAD_REQUEST,
                f"The proxy takes valid HTTP/1.1, with a head of at most {MAX_HEAD_BYTES // 1024} KiB. "
                "Its URL, like a credential's, starts with http://, also for HTTPS.",
            ) from None
        self.hang_up()
        await self.tunnel.finish()

    async def _read_request(self) -> bytes:
        """Curl and wget leave what is not ASCII in a query as it was typed, and h11 refuses that."""
        data, parser = await self.tunnel.read(), self._client.parser
        if parser.their_state is not h11.IDLE or b"\n" in parser.trailing_data[0]:
            return data
        first_line, newline, rest = data.partition(b"\n")
        return quote_from_bytes(first_line, _ASCII).encode() + newline + rest

    def _passage(self, request: h11.Request) -> Passage:
        method, target, port = request.method.decode(), request.target.decode(), self._arrival.port
        try:
            if port == PROXY_PORT and method == "CONNECT":
                return Passage(to=Destination.parse(target), method=method)
            if port == PROXY_PORT:
                origin, target = Origin.split(target)
                target = target if target.startswith("/") else f"/{target}"
                port = origin.destination.port
                # A client that ignores NO_PROXY asks the proxy for a credential's URL.
                if origin.destination.host != "127.0.0.1" or not self._gateway.credential_at(port):
                    return Passage(to=origin.destination, method=method, scheme=origin.scheme, target=target)
            if not target.startswith("/"):
                raise ValueError("a credential's URL is no proxy")
        except ValueError as error:
            raise Refusal(Cause.BAD_REQUEST, f"The request's target is not valid: {error}.") from None
        if (credential := self._gateway.credential_at(port)) is None:
            raise Refusal(Cause.NOT_GRANTED, "This session no longer has that credential.")
        scheme, to = credential.origin
        return Passage(to=to, method=method, scheme=scheme, target=target, credential=credential)

    async def _admit(self, passage: Passage) -> Line:
        """Nothing is looked up before the lists allow it, and nothing is sent before the journal has it."""
        gateway, leads_to = self._gateway, (passage.scheme, passage.to)
        if self.excess:
            raise self.excess
        gateway.check(passage)
        is_fresh = self._line and self._line.is_open and time.monotonic() < self._reusable_until
        if self._leads_to != leads_to or not is_fresh:
            self.hang_up()
        hosts = [] if self._line else await gateway.dialer.check(passage.to, gateway.resolve)
        passage.is_on_record = True
        try:
            await gateway.record(EventType.NETWORK_ALLOWED, passage.described())
        except Problem:
            passage.is_on_record = False
            raise Refusal(Cause.UNREACHABLE, "Toolbay can't write to its journal just now.") from None
        if self._line is None:
            self._line = await gateway.dialer.connect(passage.to, hosts, passage.scheme)
            self._upstream, self._leads_to = Peer(h11.CLIENT, self._read, self._write), leads_to
        passage.address = self._line.address
        return self._line

    async def _splice(self, line: Line) -> None:
        async def outwards() -> None:
            data = early or await self.tunnel.read()
            while data:
                # An upstream that has hung up may still have things to say.
                with contextlib.suppress(OSError):
                    await self._write(data)
                data = await self.tunnel.read()
            self._client.has_ended = True
            line.write_eof()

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
        await together(inwards(), sending)

    async def _forward(self, request: h11.Request, passage: Passage, line: Line) -> None:
        assert self._upstream
        assert passage.scheme
        assert passage.target
        origin, target = Origin(passage.scheme, passage.to), passage.target
        headers = without(end_to_end(request.headers.raw_items()), {b"host"})
        use = Use(passage.credential, target) if passage.credential else None
        if use:
            headers = use.request_headers(headers)
        if line.forwarder:
            headers, target = headers + line.forwarder.headers, f"{origin}{target}"
        # The client's own Host could name another site at the same address.
        headers = [(b"Host", origin.authority.encode()), *headers]
        request = h11.Request(method=request.method, target=target, headers=headers)
        await forward(request, self._client, self._upstream, passage, use)
        self._reusable_until = time.monotonic() + _REUSE_S
        if not self._upstream.begin_again() or self._upstream.parser.trailing_data[0]:
            self.hang_up()

    async def _read(self) -> bytes:
        line, passage = self._open_ends()
        data = await line.read()
        self._open_ends()
        passage.received_bytes += len(data)
        return data

    async def _write(self, data: bytes) -> None:
        line, passage = self._open_ends()
        passage.sent_bytes += len(data)
        await line.write(data)

    def _open_ends(self) -> tuple[Line, Passage]:
        """A line that was cut reads as ended, which must not pass for the upstream's own end."""
        if self._cut.done():
            raise self._cut.result()
        if not (self._line and self.passage):
            raise TunnelBroken
        return self._line, self.passage

    async def _refuse(self, refusal: Refusal) -> None:
        """The command hears why before its client does, since it may end as soon as that has."""
        self.hang_up()
        if (passage := self.passage) is None and self._cut.done():
            return
        if not (passage and passage.is_on_record):
            await self._gateway.record_denial(passage, refusal)
        self.conclude(refusal.reason)
        await self._gateway.explain(self._arrival, refusal.reason + _advice(passage, refusal))
        if self._client.parser.our_state in (h11.IDLE, h11.SEND_RESPONSE):
            body = f"{refusal.reason}\n".encode()
            headers = [("Content-Type", "text/plain; charset=utf-8"), ("Content-Length", str(len(body)))]
            headers += [("Connection", "close"), ("Toolbay-Refusal", refusal.code)]
            reason = HTTPStatus(refusal.status).phrase
            async with asyncio.timeout(_PARTING_S):
                await self._client.send(
                    h11.Response(status_code=refusal.status, headers=headers, reason=reason)
                )
                # The answer to HEAD has no body.
                with contextlib.suppress(h11.LocalProtocolError):
                    await self._client.send(h11.Data(body))
                await self.tunnel.finish()


def _advice(passage: Passage | None, refusal: Refusal) -> str:
    """Some programs ignore NO_PROXY, and it lacks the hosts that the allowlist names."""
    is_loopback = passage and not passage.credential and passage.to.host in SANDBOX_ITSELF
    if is_loopback and refusal.cause in (Cause.NOT_ALLOWED, Cause.PRIVATE_ADDRESS):
        return " For a server in this sandbox, run the command with http_proxy and https_proxy unset."
    return ""
