"""Uvicorn's two protocols, with limits on what a connection may send and on how long it may stall."""

import asyncio
from collections.abc import Iterable
from typing import Any, NoReturn, cast

from uvicorn.protocols.http.httptools_impl import STATUS_LINE, HttpToolsProtocol, RequestResponseCycle
from uvicorn.protocols.websockets.websockets_sansio_impl import WebSocketsSansIOProtocol
from websockets.frames import Frame

from toolbay.core import logs
from toolbay.core.errors import Code, Problem
from toolbay.schemas.settings.root import Settings
from toolbay.server.errors import render
from toolbay.server.middleware import is_public, logger

MAX_URL_BYTES = 65_535
MAX_HEADER_BYTES = 64 * 1024
MAX_HEADERS = 128
MAX_PIPELINED = 32
MAX_ANONYMOUS = 1024
"""The most connections that have not authenticated."""

_LINGER_S = 5
_LARGE_READ_BYTES = 16 * 1024
_MAX_FRAGMENTS = 1024


class _TimedConnection(asyncio.Protocol):
    """A connection that `enforce_timeouts` checks. It counts checks, so it is not blamed for our stalls."""

    transport: asyncio.Transport
    _unread_s = 0
    _unsent_bytes = 0

    def resume_writing(self) -> None:
        self._unread_s = 0
        super().resume_writing()

    def check(self, settings: Settings) -> None:
        """Abort the connection if the caller reads nothing. Closing would wait for it to read the rest."""
        unsent = self.transport.get_write_buffer_size()
        self._unread_s = self._unread_s + 1 if 0 < self._unsent_bytes <= unsent else 0
        self._unsent_bytes = unsent
        if self._unread_s >= settings.stall_timeout_s:
            self.transport.abort()


class _JoiningTransport:
    """Sends an answer's head and its body in one packet, which halves the wake-ups on both sides."""

    def __init__(self, transport: asyncio.Transport, loop: asyncio.AbstractEventLoop) -> None:
        self._transport = transport
        self._loop = loop
        self._head: bytes | None = None
        self.is_closing = transport.is_closing

    def write(self, data: bytes) -> None:
        if self._head is None:
            self._head = data
            # The body may take a while.
            self._loop.call_soon(self._send_head)
        else:
            head, self._head = self._head, b""
            self._transport.write(head + data)

    def close(self) -> None:
        self._send_head()
        self._transport.close()

    def _send_head(self) -> None:
        if self._head and not self.is_closing():
            self.write(b"")


class HttpConnection(_TimedConnection, HttpToolsProtocol):
    age_s = 0
    _is_authenticated = False
    _running: RequestResponseCycle | None = None
    _is_in_head = True
    _is_in_body = False
    _waited_s = 0
    _idle_s = 0
    _header_bytes = 0
    _queued_bytes = 0
    """The size of the heads of pipelined requests."""
    _unparsed_bytes = 0
    """Bytes received since the parser last reported anything. It buffers a whole header first."""
    _refusal: Problem | None = None
    _is_discarding = False

    @property
    def is_anonymous(self) -> bool:
        """Whether no key, preview or other replica is accountable for this connection."""
        if self._is_authenticated or self._running is None:
            return not self._is_authenticated
        return is_public(self._running.scope["path"].removeprefix(self.root_path))

    def check(self, settings: Settings) -> None:
        super().check(settings)
        self.age_s += 1
        if not self._is_waiting_for_caller():
            self._waited_s = 0
            self._idle_s = 0 if self._running else self._idle_s + 1
            if self._idle_s > settings.keep_alive_s:
                self.transport.close()
            return
        self._waited_s += 1
        if self._is_discarding:
            if self._waited_s > _LINGER_S:
                self.transport.close()
        elif self._is_in_body:
            if self._waited_s > (limit_s := settings.stall_timeout_s):
                self._refuse(Problem(Code.REQUEST_TIMEOUT, f"No more of the body came for {limit_s} s."))
        elif self._waited_s > (limit_s := settings.head_timeout_s):
            if self.scope is None:
                # A client that connected ahead of need would take a 408 for the answer to its request.
                self.transport.close()
            else:
                self._refuse(Problem(Code.REQUEST_TIMEOUT, f"The request's headers took over {limit_s} s."))

    def data_received(self, data: bytes) -> None:
        if self._is_discarding:
            return
        self._is_in_head = not self._is_in_body
        self._unparsed_bytes += len(data)
        super().data_received(data)
        if self._unparsed_bytes > MAX_HEADER_BYTES:
            self._refuse(_headers_too_large())
        elif len(data) > _LARGE_READ_BYTES and self._is_in_body and not self.flow.read_paused:
            # Or the loop would read on, megabytes at a time, from a body that is dropped or in tiny chunks.
            self.flow.pause_reading()
            self.loop.call_soon(self._resume_reading)

    def connection_lost(self, exc: Exception | None) -> None:
        # Uvicorn tells only the last of several pipelined requests.
        self._abandon_running()
        super().connection_lost(exc)

    def on_message_begin(self) -> None:
        self._is_in_head, self._header_bytes = True, 0
        super().on_message_begin()

    def on_url(self, url: bytes) -> None:
        self._unparsed_bytes = 0
        self.url += url
        if len(self.url) > MAX_URL_BYTES:
            self._stop_parser(
                Problem(Code.URL_TOO_LONG, f"The URL is over the limit of {MAX_URL_BYTES} bytes.")
            )

    def on_header(self, name: bytes, value: bytes) -> None:
        self._header_bytes += len(name) + len(value) + 4
        if self._header_bytes > MAX_HEADER_BYTES or len(self.headers) >= MAX_HEADERS:
            self._stop_parser(_headers_too_large())
        # A trailer must not pass for a header.
        if self._is_in_head:
            super().on_header(name, value)

    def on_headers_complete(self) -> None:
        if self._running is not None:
            self._queued_bytes += len(self.url) + self._header_bytes
            is_full = len(self.pipeline) >= MAX_PIPELINED or self._queued_bytes > MAX_HEADER_BYTES
            if is_full or self.parser.should_upgrade():
                self._stop_parser(Problem(Code.RATE_LIMITED, "Too many requests are pipelined."))
        super().on_headers_complete()
        self._is_in_head, self._is_in_body = False, True
        self._unparsed_bytes = self._waited_s = 0

    def on_body(self, body: bytes) -> None:
        self._unparsed_bytes = 0
        # The rest of a body that has been answered gets one timeout in all.
        if self._running is not None:
            self._waited_s = 0
            super().on_body(body)

    def on_message_complete(self) -> None:
        self._is_in_body = False
        self._unparsed_bytes = self._waited_s = 0
        super().on_message_complete()

    def on_response_complete(self) -> None:
        if self._running is not None and "caller" in self._running.scope["state"]:
            self._is_authenticated = True
        self._running = None
        if self.pipeline:
            super().on_response_complete()
        elif not self.transport.is_closing():
            # Uvicorn would also start a timer for the idle connection. `check` does its job.
            self._queued_bytes = self._idle_s = 0
            self.flow.resume_reading()

    def send_400_response(self, msg: str) -> None:
        self._refuse(self._refusal or Problem(Code.MALFORMED_REQUEST, "The request is not valid HTTP/1.1."))

    def _start_asgi_task(self, cycle: RequestResponseCycle, app: Any) -> None:
        self._running = cycle
        cycle.transport = cast(asyncio.Transport, _JoiningTransport(self.transport, self.loop))
        super()._start_asgi_task(cycle, app)

    def _is_waiting_for_caller(self) -> bool:
        if (running := self._running) is None:
            return self._is_in_head or self._is_in_body or self._is_discarding
        return running.more_body and not (self.flow.read_paused or running.waiting_for_100_continue)

    def _resume_reading(self) -> None:
        if not self.transport.is_closing() and (self._running is None or not self.cycle.body):
            self.flow.resume_reading()

    def _stop_parser(self, problem: Problem) -> NoReturn:
        """Abort parsing. Uvicorn catches this as a parser error, and calls `send_400_response`."""
        self._refusal = problem
        raise problem

    def _refuse(self, problem: Problem) -> None:
        """Take no more requests, and answer the one that is being read, unless it has its answer."""
        if self._is_discarding or self.transport.is_closing():
            return
        self._is_discarding, self._waited_s = True, 0
        if self._running is not None and not self._is_in_body:
            # The requests before it are answered, and the last answer tells the client to send it again.
            self.cycle.keep_alive = False
            return
        is_answered = self._is_in_body and (self.cycle.response_started or bool(self.pipeline))
        self._abandon_running()
        if is_answered:
            self.transport.close()
            return
        # The connection lingers, since closing it while the caller still sends would lose the answer.
        self.transport.write(_as_response(problem))
        self.flow.resume_reading()
        if self.transport.can_write_eof():
            self.transport.write_eof()

    def _abandon_running(self) -> None:
        if (running := self._running) is not None:
            self._running, running.disconnected = None, True
            running.message_event.set()


class WebSocketConnection(_TimedConnection, WebSocketsSansIOProtocol):
    """Parses a little in each turn of the loop, and only as fast as the route takes the messages."""

    _backlog = b""

    def data_received(self, data: bytes) -> None:
        self._backlog += data
        self._parse_some()

    async def receive(self) -> Any:
        message = await super().receive()
        if self.queue.empty():
            self.loop.call_soon(self._parse_some)
        return message

    async def send(self, message: Any) -> None:
        """Send a message and wait until the socket takes it, so that its sender counts it until then."""
        await super().send(message)
        if message["type"] == "websocket.close":
            self._parse_some()
        else:
            await self.writable.wait()

    def handle_cont(self, event: Frame) -> None:
        if len(self.frames) >= _MAX_FRAGMENTS:
            self.frames = [b"".join(self.frames)]
        super().handle_cont(event)

    def handle_ping(self) -> None:
        if self.writable.is_set():
            super().handle_ping()
        else:
            self.conn.data_to_send()  # The pongs of a caller that reads nothing would pile up.

    def _parse_some(self) -> None:
        if self._backlog and self._may_parse():
            data, self._backlog = self._backlog[:_LARGE_READ_BYTES], self._backlog[_LARGE_READ_BYTES:]
            super().data_received(data)
            # Or uvicorn would resume reading while there is a backlog.
            self.read_paused = False
        if self.transport.is_closing():
            return
        if self._backlog or not self._may_parse():
            self.transport.pause_reading()
            if self._may_parse():
                self.loop.call_soon(self._parse_some)
        else:
            self.transport.resume_reading()

    def _may_parse(self) -> bool:
        return not self.transport.is_closing() and (self.close_sent or self.queue.empty())


def enforce_timeouts(connections: Iterable[object], settings: Settings) -> None:
    """Time out connections. Call it once a second: one pass costs less than a timer for each request."""
    anonymous = []
    for connection in list(connections):
        if isinstance(connection, _TimedConnection):
            connection.check(settings)
        # The newest may not have been read yet.
        if isinstance(connection, HttpConnection) and connection.age_s > 1 and connection.is_anonymous:
            anonymous.append(connection)
    for connection in sorted(anonymous, key=lambda one: one.age_s)[MAX_ANONYMOUS:]:
        connection.transport.abort()


def _headers_too_large() -> Problem:
    return Problem(
        Code.HEADERS_TOO_LARGE,
        f"A request may have {MAX_HEADERS} headers, and {MAX_HEADER_BYTES >> 10} KiB of headers, trailers "
        "and chunk extensions.",
    )


def _as_response(problem: Problem) -> bytes:
    logs.request_id.set(request_id := logs.new_request_id())
    logger.info("A request was refused unread", extra={"code": problem.code})
    response = render(problem)
    headers = [*response.raw_headers, (b"x-request-id", request_id.encode()), (b"connection", b"close")]
    lines = b"".join(b"%b: %b\r\n" % header for header in headers)
    return b"%b%b\r\n%b" % (STATUS_LINE[problem.status], lines, bytes(response.body))
