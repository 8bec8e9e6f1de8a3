"""Passes one request to another replica, and its answer back."""

import asyncio
import contextlib
import re
import ssl
from collections.abc import AsyncIterator, Iterable
from pathlib import Path

import httpx2
from starlette.types import Receive, Scope, Send
from websockets.asyncio.client import ClientConnection, connect
from websockets.exceptions import ConnectionClosed, InvalidStatus, WebSocketException
from websockets.frames import CloseCode

from toolbay.core.tasks import first_of

Headers = list[tuple[bytes, bytes]]

_CONNECT_S = 2.0
_IDLE_CONNECTIONS = 32
_MAX_MESSAGE_BYTES = 64 * 1024 * 1024
_HOP_BY_HOP = {b"connection", b"keep-alive", b"upgrade", b"expect", b"te"}
_SET_BY_THE_SERVER = {b"date", b"transfer-encoding"}
_CERTIFICATE = re.compile(r"-----BEGIN CERTIFICATE-----.*?-----END CERTIFICATE-----", re.DOTALL)


class NotReached(Exception):
    """Nothing of the request was sent."""


class Broken(Exception):
    """The other replica may have had the request."""


class _CallerLeft(Exception):
    pass


class Relay:
    def __init__(self, certificate: Path | None) -> None:
        """Set up the transport. With TLS, all replicas have the same certificate, and trust only that."""
        self._tls = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        self._tls.check_hostname = False
        self._tls.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN
        if certificate and (own := _CERTIFICATE.search(certificate.read_text(errors="replace"))):
            self._tls.load_verify_locations(cadata=own[0])
        limits = httpx2.Limits(max_connections=None, max_keepalive_connections=_IDLE_CONNECTIONS)
        self._transport = httpx2.AsyncHTTPTransport(verify=self._tls, limits=limits)

    async def close(self) -> None:
        await self._transport.aclose()

    async def relay(self, url: str, scope: Scope, extra: Headers, receive: Receive, send: Send) -> None:
        """Proxy a request. If the caller hangs up, hang up on the other replica and return early."""
        target = scope["raw_path"].removeprefix(scope.get("root_path", "").encode())
        target += b"?" * bool(scope["query_string"]) + scope["query_string"]
        headers = [*_without(scope["headers"], _HOP_BY_HOP), *extra]
        if scope["type"] == "websocket":
            await self._websocket(httpx2.URL(url), target, headers, scope, receive, send)
            return
        body = _Body(receive)
        extensions = {"target": target, "timeout": {"connect": _CONNECT_S}}
        request = httpx2.Request(scope["method"], url, headers=headers, stream=body, extensions=extensions)
        if b"host" not in dict(headers):
            request.headers["host"] = request.url.netloc.decode()
        with contextlib.suppress(_CallerLeft):
            await first_of(self._exchange(request, send), body.hang_up())

    async def _exchange(self, request: httpx2.Request, send: Send) -> None:
        try:
            async with contextlib.aclosing(await self._transport.handle_async_request(request)) as response:
                headers = _without(response.headers.raw, _HOP_BY_HOP | _SET_BY_THE_SERVER)
                await send(
                    {"type": "http.response.start", "status": response.status_code, "headers": headers}
                )
                async for chunk in response.aiter_raw():
                    await send({"type": "http.response.body", "body": chunk, "more_body": True})
        except (httpx2.ConnectError, httpx2.ConnectTimeout) as error:
            raise NotReached(str(error)) from None
        except httpx2.TransportError as error:
            raise Broken(str(error)) from None
        await send({"type": "http.response.body"})

    async def _websocket(
        self, url: httpx2.URL, target: bytes, headers: Headers, scope: Scope, receive: Receive, send: Send
    ) -> None:
        is_tls, host = url.scheme == "https", dict(headers).get(b"host", url.netloc).decode("latin-1")
        kept = [item for item in headers if item[0] != b"host" and not item[0].startswith(b"sec-websocket-")]
        try:
            upstream = await _Connect(
                f"{'wss' if is_tls else 'ws'}://{host}{target.decode('latin-1')}",
                host=url.host,
                port=url.port or (443 if is_tls else 80),
                ssl=self._tls if is_tls else None,
                additional_headers=[(name.decode(), value.decode("latin-1")) for name, value in kept],
                subprotocols=scope["subprotocols"] or None,
                user_agent_header=None,
                proxy=None,
                compression=None,
                open_timeout=None,
                max_size=_MAX_MESSAGE_BYTES,
            )
        except InvalidStatus as refusal:
            response = refusal.response
            answer = _without(_encoded(response.headers.raw_items()), _HOP_BY_HOP | _SET_BY_THE_SERVER)
            await send(
                {"type": "websocket.http.response.start", "status": response.status_code, "headers": answer}
            )
            await send({"type": "websocket.http.response.body", "body": bytes(response.body or b"")})
            return
        except ConnectionRefusedError as error:
            raise NotReached(str(error)) from None
        except (OSError, ValueError, WebSocketException) as error:
            raise Broken(str(error)) from None
        try:
            await send({"type": "websocket.accept", "subprotocol": upstream.subprotocol})
            await first_of(_to_caller(upstream, send), _to_upstream(receive, upstream))
        except OSError:
            pass
        finally:
            upstream.transport.abort()


class _Connect(connect):
    def process_redirect(self, exc: Exception) -> Exception:
        """Leave a redirect for the caller to follow."""
        return exc


class _Body(httpx2.AsyncByteStream):
    def __init__(self, receive: Receive) -> None:
        self._receive = receive
        self._ended = asyncio.Event()

    async def __aiter__(self) -> AsyncIterator[bytes]:
        while not self._ended.is_set():
            if (message := await self._receive())["type"] != "http.request":
                raise _CallerLeft
            if not message.get("more_body"):
                self._ended.set()
            yield message.get("body", b"")

    async def hang_up(self) -> None:
        await self._ended.wait()
        while (await self._receive())["type"] != "http.disconnect":
            pass


async def _to_caller(upstream: ClientConnection, send: Send) -> None:
    with contextlib.suppress(ConnectionClosed):
        async for data in upstream:
            await send({"type": "websocket.send", "text" if isinstance(data, str) else "bytes": data})
    await send(
        {"type": "websocket.close", "code": _sendable(upstream.close_code), "reason": upstream.close_reason}
    )


async def _to_upstream(receive: Receive, upstream: ClientConnection) -> None:
    while (message := await receive())["type"] != "websocket.disconnect":
        if message["type"] == "websocket.receive":
            # The other direction has yet to pass on the last messages and the reason.
            with contextlib.suppress(ConnectionClosed):
                await upstream.send(message["text"] if message.get("text") is not None else message["bytes"])
    await upstream.close(_sendable(message.get("code")), message.get("reason") or "")


def _sendable(code: int | None) -> int:
    """Replace the two close codes that only report a missing code, and so can't be sent."""
    if code == CloseCode.NO_STATUS_RCVD:
        return CloseCode.NORMAL_CLOSURE
    return CloseCode.GOING_AWAY if code in (None, CloseCode.ABNORMAL_CLOSURE) else int(code or 0)


def _without(headers: Iterable[tuple[bytes, bytes]], names: set[bytes]) -> Headers:
    return [(name.lower(), value) for name, value in headers if name.lower() not in names]


def _encoded(headers: Iterable[tuple[str, str]]) -> Headers:
    return [(name.encode(), value.encode("latin-1", "replace")) for name, value in headers]
