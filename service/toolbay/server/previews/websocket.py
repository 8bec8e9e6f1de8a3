"""Passes a WebSocket's messages between a visitor and the app."""

import asyncio
import contextlib
import logging
from collections.abc import AsyncIterator

import h11
from starlette.types import Message, Receive, Scope, Send
from websockets.frames import CloseCode, Frame, Opcode
from websockets.protocol import Protocol, Side, State
from websockets.utils import accept_key, generate_key

from toolbay.backends.agent.tunnel import TunnelBroken
from toolbay.core.headers import Headers
from toolbay.core.tasks import first_of
from toolbay.server.previews.headers import Translation
from toolbay.server.previews.http import AppConnection
from toolbay.server.previews.visit import Visit

MAX_MESSAGE_BYTES = 16 * 1024 * 1024
"""From the app. A visitor's messages have the server's own limit."""

_MAX_REFUSAL_BYTES = 64 * 1024
_MAX_QUEUED_BYTES = 64 * 1024
_PARSED_AT_ONCE_BYTES = 8 * 1024
_NO_CODE = (CloseCode.NO_STATUS_RCVD, CloseCode.ABNORMAL_CLOSURE)

# At the debug level it would log messages.
_protocol_logger = logging.getLogger("websockets.previews")


async def pass_websocket(
    app: AppConnection, translation: Translation, scope: Scope, receive: Receive, send: Send
) -> None:
    await receive()
    offered = [it for it in scope["subprotocols"] if it and not translation.contains_key(it.encode())]
    key = generate_key()
    await app.ask(_handshake_headers(key, offered))
    has_switched = asyncio.Event()
    bridge = _Bridge(app.visit, send)

    async def to_visitor() -> None:
        head = await app.answer()
        if isinstance(head, h11.Response):
            return await _pass_refusal(app, head, send)
        given = dict(head.headers)
        chosen = given.get(b"sec-websocket-protocol", b"").decode("latin-1") or None
        if given.get(b"sec-websocket-accept") != accept_key(key).encode() or chosen not in (None, *offered):
            raise app.visit.failure("did not open the WebSocket in due form")
        await send({"type": "websocket.accept", "subprotocol": chosen, "headers": app.headers_of(head)})
        has_switched.set()
        return await bridge.to_visitor(app.unread)

    async def to_app() -> None:
        while (message := await receive())["type"] == "websocket.receive":
            await bridge.to_app(message)
        if has_switched.is_set():
            await bridge.close(message.get("code", CloseCode.NO_STATUS_RCVD), message.get("reason") or "")

    await first_of(to_visitor(), to_app(), app.visit.watch())


def _handshake_headers(key: str, offered: list[str]) -> Headers:
    headers = [
        (b"connection", b"Upgrade"),
        (b"upgrade", b"websocket"),
        (b"sec-websocket-version", b"13"),
        (b"sec-websocket-key", key.encode()),
    ]
    return [*headers, (b"sec-websocket-protocol", ", ".join(offered).encode())] if offered else headers


async def _pass_refusal(app: AppConnection, head: h11.Response, send: Send) -> None:
    body = b""
    async for chunk in app.body():
        if len(body := body + chunk) >= _MAX_REFUSAL_BYTES:
            break
    start = {"status": head.status_code, "headers": app.headers_of(head)}
    await send({"type": "websocket.http.response.start", **start})
    await send({"type": "websocket.http.response.body", "body": body[:_MAX_REFUSAL_BYTES]})


class _Bridge:
    """The client's end of an open WebSocket to the app."""

    def __init__(self, visit: Visit, send: Send) -> None:
        self._visit = visit
        self._send = send
        self._protocol = Protocol(Side.CLIENT, max_size=MAX_MESSAGE_BYTES, logger=_protocol_logger)
        self._message = bytearray()
        self._is_text = False
        self._outbox = bytearray()
        self._writing = asyncio.Lock()

    async def to_app(self, message: Message) -> None:
        if self._protocol.state is State.OPEN:
            if message.get("text") is not None:
                self._protocol.send_text(message["text"].encode())
            else:
                self._protocol.send_binary(message["bytes"])
            await self._flush()

    async def close(self, code: int, reason: str) -> None:
        if self._protocol.state is State.OPEN:
            self._protocol.send_close(*(() if code in _NO_CODE else (code, reason)))
            await self._flush()

    async def to_visitor(self, unread: bytes) -> None:
        """Relay the app's messages until it is done. If it sent no close frame, the visitor gets none."""
        protocol = self._protocol
        with contextlib.ExitStack() as buffered:
            reserve = None
            async for piece in self._pieces(unread):
                # A message is passed on whole, so until then it counts against the tenant's memory.
                reserve = reserve or buffered.enter_context(self._visit.session.tenant.throttle.buffering())
                reserve(len(piece))
                protocol.receive_data(piece)
                frames = [event for event in protocol.events_received() if isinstance(event, Frame)]
                for frame in frames:
                    await self._on_frame(frame)
                await self._flush()
                if protocol.close_rcvd or protocol.parser_exc:
                    return await self._pass_close()
                if frames and not self._message:
                    buffered.close()
                    reserve = None
        return None

    async def _pieces(self, data: bytes) -> AsyncIterator[bytes]:
        with contextlib.suppress(TunnelBroken):
            while data := data or await self._visit.read():
                for start in range(0, len(data), _PARSED_AT_ONCE_BYTES):
                    yield data[start : start + _PARSED_AT_ONCE_BYTES]
                    await asyncio.sleep(0)
                data = b""
        self._visit.check()

    async def _on_frame(self, frame: Frame) -> None:
        if frame.opcode in (Opcode.TEXT, Opcode.BINARY):
            self._is_text = frame.opcode is Opcode.TEXT
        elif frame.opcode is not Opcode.CONT:
            return
        self._message += frame.data
        if frame.fin:
            data, self._message = bytes(self._message), bytearray()
            try:
                content = {"text": data.decode()} if self._is_text else {"bytes": data}
            except UnicodeDecodeError:
                raise self._visit.failure("sent a text message that is not UTF-8") from None
            self._visit.check()
            await self._send({"type": "websocket.send", **content})

    async def _pass_close(self) -> None:
        close = self._protocol.close_rcvd or self._protocol.close_sent
        if close is not None:
            code = CloseCode.NORMAL_CLOSURE if close.code in _NO_CODE else close.code
            await self._send({"type": "websocket.close", "code": code, "reason": close.reason})

    async def _flush(self) -> None:
        """Write queued frames. A pong never waits on a stalled write: the app may be blocked on sending."""
        self._outbox += b"".join(self._protocol.data_to_send())
        if self._writing.locked() and len(self._outbox) < _MAX_QUEUED_BYTES:
            return
        async with self._writing:
            while self._outbox:
                data, self._outbox = bytes(self._outbox), bytearray()
                # Whatever the app sent before it hung up is still to be read.
                with contextlib.suppress(TunnelBroken):
                    await self._visit.write(data)
