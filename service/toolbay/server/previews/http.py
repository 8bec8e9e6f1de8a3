"""Passes one HTTP request to the app and its response back, both as they come."""

import asyncio
import contextlib
from collections.abc import AsyncIterator

import h11
from starlette.types import Receive, Scope, Send

from toolbay.backends.agent.tunnel import TunnelBroken
from toolbay.core.errors import Code, Problem
from toolbay.core.headers import MAX_HEAD_BYTES, Headers
from toolbay.core.tasks import first_of
from toolbay.server.previews.headers import Translation
from toolbay.server.previews.visit import Visit

_EVENTS_AT_ONCE = 64
_BODILESS = (204, 304)


class AppConnection:
    """HTTP/1.1 towards the app, for one request."""

    def __init__(self, visit: Visit, translation: Translation, scope: Scope) -> None:
        self.visit = visit
        self._translation = translation
        self._scope = scope
        self._protocol = h11.Connection(h11.CLIENT, max_incomplete_event_size=MAX_HEAD_BYTES)
        self._events = 0

    @property
    def unread(self) -> bytes:
        """What came after a switch of protocols."""
        return self._protocol.trailing_data[0]

    async def ask(self, framing: Headers) -> None:
        """Send the head of the visitor's request."""
        scope = self._scope
        path = scope["raw_path"].removeprefix(scope.get("root_path", "").encode())
        try:
            head = h11.Request(
                method=scope.get("method", "GET"),
                target=self._translation.target(path, scope["query_string"]),
                headers=[
                    # Some small servers know a header only by its usual spelling.
                    (name.title().replace(b"Websocket", b"WebSocket"), value)
                    for name, value in (*self._translation.request(scope["headers"]), *framing)
                ],
            )
        except h11.LocalProtocolError:
            raise Problem(Code.INVALID_REQUEST, "The request's path or headers are not valid HTTP.") from None
        await self.send(head)

    async def send(self, event: h11.Event) -> None:
        if data := self._protocol.send(event):
            await self.visit.write(data)

    async def answer(self) -> h11.Response | h11.InformationalResponse:
        """Read the head of the final response, or of a switch of protocols."""
        while True:
            head = await self._next()
            assert isinstance(head, h11.Response | h11.InformationalResponse)
            if head.status_code > 599:
                raise self.visit.failure(f"answered with the status {head.status_code}")
            if head.status_code == 101 or isinstance(head, h11.Response):
                return head

    def headers_of(self, head: h11.Response | h11.InformationalResponse) -> Headers:
        """Get a response's headers, rewritten for the visitor."""
        headers = self._translation.response(list(head.headers), dict(self._scope["headers"]).get(b"origin"))
        if head.status_code in _BODILESS or self._scope["type"] == "websocket":
            return [header for header in headers if header[0] != b"content-length"]
        return headers

    async def body(self) -> AsyncIterator[bytes]:
        while isinstance(event := await self._next(), h11.Data):
            yield bytes(event.data)

    async def _next(self) -> object:
        self._events += 1
        if self._events % _EVENTS_AT_ONCE == 0:
            # One window of tiny chunks would otherwise block the event loop for seconds.
            await asyncio.sleep(0)
        data = None
        try:
            while (event := self._protocol.next_event()) is h11.NEED_DATA:
                self._protocol.receive_data(data := await self.visit.read())
        except h11.RemoteProtocolError as error:
            if error.error_status_hint == 431:
                raise self.visit.failure(f"sent over {MAX_HEAD_BYTES >> 10} KiB of headers") from None
            what = "hung up before it had answered" if data == b"" else "did not answer in plain HTTP"
            raise self.visit.failure(what) from None
        return event


async def pass_request(app: AppConnection, scope: Scope, receive: Receive, send: Send) -> None:
    is_chunked = any(name == b"transfer-encoding" for name, _ in scope["headers"])
    await app.ask([(b"connection", b"close"), *([(b"transfer-encoding", b"chunked")] if is_chunked else [])])
    await first_of(_download(app, send), _upload(app, receive), app.visit.watch())


async def _upload(app: AppConnection, receive: Receive) -> None:
    """Pass the request's body to the app, and return when the visitor has left."""
    # An app may hang up on an upload and still have answered it.
    with contextlib.suppress(TunnelBroken, h11.LocalProtocolError):
        while (message := await receive())["type"] == "http.request":
            if body := message.get("body"):
                await app.send(h11.Data(body))
            if not message.get("more_body"):
                await app.send(h11.EndOfMessage())
    while (await receive())["type"] == "http.request":
        pass


async def _download(app: AppConnection, send: Send) -> None:
    head = await app.answer()
    app.visit.is_mid_response = True
    await send({"type": "http.response.start", "status": head.status_code, "headers": app.headers_of(head)})
    async for chunk in app.body():
        app.visit.check()
        await send({"type": "http.response.body", "body": chunk, "more_body": True})
    app.visit.is_mid_response = False
    await send({"type": "http.response.body"})
