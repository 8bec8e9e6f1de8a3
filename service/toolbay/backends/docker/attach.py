"""A container's standard streams, over a socket that the event loop drives."""

import asyncio
import json
import struct
from collections.abc import Callable
from typing import cast

from toolbay.backends.docker.engine import CALL_TIMEOUT_S, EngineRefusal, Link, unreachable

_FRAME_HEADER = struct.Struct(">B3xI")
_STDOUT = 1
_MAX_RESPONSE_BYTES = 64 * 1024
_MAX_QUEUED_BYTES = 1024 * 1024
_DIAGNOSTICS_BYTES = 8 * 1024


class Demultiplexer:
    """Splits the engine's frames into their two streams, however the bytes arrive. It does no I/O."""

    def __init__(self) -> None:
        self.stderr_tail = b""
        self._header = b""
        self._stream = _STDOUT
        self._left_bytes = 0

    def feed(self, data: bytes) -> list[memoryview]:
        """Return the pieces of `data` that are standard output."""
        pieces = []
        view = memoryview(data)
        while view:
            if self._left_bytes:
                piece, view = view[: self._left_bytes], view[self._left_bytes :]
                self._left_bytes -= len(piece)
                if self._stream == _STDOUT:
                    pieces.append(piece)
                else:
                    self.stderr_tail = (self.stderr_tail + piece[-_DIAGNOSTICS_BYTES:])[-_DIAGNOSTICS_BYTES:]
            else:
                missing = _FRAME_HEADER.size - len(self._header)
                self._header += view[:missing]
                view = view[missing:]
                if len(self._header) == _FRAME_HEADER.size:
                    self._stream, self._left_bytes = _FRAME_HEADER.unpack(self._header)
                    self._header = b""
        return pieces


class Attachment(asyncio.Protocol):
    """A Connection. It is its own protocol from the first byte, so nothing is lost at the upgrade."""

    _transport: asyncio.Transport
    earlier_end: str | None = None
    loss: str | None = None
    _receive: Callable[[memoryview], None] | None = None

    def __init__(self) -> None:
        self._response = b""
        self._upgraded = False
        self._ended = False
        self._streams = Demultiplexer()
        self._queue: list[memoryview] = []
        self._queued_bytes = 0
        self._changed = asyncio.Event()
        self._writable = asyncio.Event()
        self._writable.set()

    async def read(self) -> bytes:
        while not (self._queue or self._ended):
            await self._wait_for_change()
        if self._queued_bytes > _MAX_QUEUED_BYTES and not self._ended:
            self._transport.resume_reading()
        data = b"".join(self._queue)
        self._queue, self._queued_bytes = [], 0
        return data

    async def pump(self, receive: Callable[[bytes | memoryview], None]) -> None:
        """Pass bytes on from the socket's own callback, which saves each a turn of the loop."""
        if self._queue:
            receive(await self.read())
        self._receive = receive
        try:
            while not self._ended:
                await self._wait_for_change()
        finally:
            self._receive = None

    def write(self, data: bytes) -> None:
        if not (self._ended or self._transport.is_closing()):
            self._transport.write(data)

    async def drain(self) -> None:
        await self._writable.wait()

    def close(self) -> None:
        # A graceful close would wait for ever on a sandbox agent that has stopped reading.
        if not self._ended:
            self._transport.abort()
            self._end()

    def diagnostics(self) -> str:
        return self._streams.stderr_tail.decode(errors="replace")

    async def upgrade(self, request: bytes) -> None:
        """Send the request, and wait until the socket carries the streams."""
        self.write(request)
        while not (self._upgraded or self._ended):
            await self._wait_for_change()
        if not self._upgraded:
            raise _failure(self._response)

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)

    def data_received(self, data: bytes) -> None:
        if not self._upgraded:
            data = self._take_response(data)
        pieces = self._streams.feed(data)
        if self._receive is not None:
            for piece in pieces:
                self._receive(piece)
        elif pieces:
            # What is counted is what the queued pieces keep alive.
            self._queue += pieces
            self._queued_bytes += len(data)
            self._changed.set()
            if self._queued_bytes > _MAX_QUEUED_BYTES:
                self._transport.pause_reading()

    def eof_received(self) -> None:
        self.close()

    def connection_lost(self, exc: Exception | None) -> None:
        self._end()

    def pause_writing(self) -> None:
        if not self._ended:
            self._writable.clear()

    def resume_writing(self) -> None:
        self._writable.set()

    def _take_response(self, data: bytes) -> bytes:
        """Return the bytes that came after a successful response's head."""
        self._response += data
        head, complete, rest = self._response.partition(b"\r\n\r\n")
        if complete and _status(head) == 101:
            self._upgraded, self._response = True, b""
            self._changed.set()
            return rest
        # An error is one line, in a response that the engine may keep open.
        if (complete and (b"\n" in rest or b"content-length: 0" in head.lower())) or (
            len(self._response) > _MAX_RESPONSE_BYTES
        ):
            self.close()
        return b""

    async def _wait_for_change(self) -> None:
        self._changed.clear()
        await self._changed.wait()

    def _end(self) -> None:
        self._ended = True
        self._changed.set()
        self._writable.set()


async def attach(link: Link, path: str, body: str = "") -> Attachment:
    """Open the streams of a container or an exec, by the path of the request that does so."""
    endpoint = link.endpoint
    loop = asyncio.get_running_loop()
    request = (
        f"POST /v{link.api_version}{path} HTTP/1.1\r\nHost: {endpoint.authority}\r\nConnection: Upgrade\r\n"
        f"Upgrade: tcp\r\nContent-Type: application/json\r\nContent-Length: {len(body)}\r\n\r\n{body}"
    )
    try:
        async with asyncio.timeout(CALL_TIMEOUT_S):
            if endpoint.socket_path:
                _, attachment = await loop.create_unix_connection(Attachment, endpoint.socket_path)
            else:
                _, attachment = await loop.create_connection(
                    Attachment, endpoint.host, endpoint.port, ssl=link.tls_context
                )
            try:
                await attachment.upgrade(request.encode())
            except BaseException:
                attachment.close()
                raise
    except OSError as error:
        raise unreachable(endpoint, error) from error
    return attachment


def _status(response: bytes) -> int | None:
    code = response[len(b"HTTP/1.1 ") :][:3]
    return int(code) if response.startswith(b"HTTP/1.") and code.isdigit() else None


def _failure(response: bytes) -> Exception:
    if not (status := _status(response)):
        return ConnectionError("the connection was closed before an answer")
    reason = response.partition(b"\r\n\r\n")[2].decode(errors="replace").strip()
    try:
        return EngineRefusal(status, json.loads(reason)["message"])
    except (ValueError, LookupError, TypeError):
        return EngineRefusal(status, reason or f"status {status} to an attach")
