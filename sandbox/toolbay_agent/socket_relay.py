"""Joins a socket to a live call, to tunnel a connection over the channel. It never looks at the bytes.

The call's stream opens with the event OPENED. After that, in each direction:

| | From the agent | From the service |
|---|---|---|
| Bytes | DATA | DATA |
| No more bytes; the other direction stays open | the event ENDED | END |
| Deliver what was sent, then close | | the event CLOSE |
| Reset | an error as the result | CANCEL |
"""

import contextlib
import socket
import struct
import time
from dataclasses import dataclass

from toolbay_agent import wire
from toolbay_agent.call import Call
from toolbay_agent.poller import wait
from toolbay_agent.schema import Data

OPENED = {"relay": "opened"}
ENDED = {"relay": "ended"}
CLOSE = {"relay": "close"}

_READ_BYTES = wire.MAX_PAYLOAD_BYTES // 2
_LINGER_S = 2.0
_RESET_ON_CLOSE = struct.pack("ii", 1, 0)


@dataclass(frozen=True, kw_only=True)
class Relayed(Data):
    """The result of an operation that relays: the connection was closed cleanly."""


def relay(call: Call, connection: socket.socket) -> Relayed:
    """Carry bytes both ways, on this thread alone, until both sides are done. Closes the socket.

    If the call is cancelled the peer gets a reset, so that it can't take a cut stream for a whole one.
    """
    with connection:
        try:
            connection.setblocking(False)
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            call.emit(OPENED)
            _Relay(call, connection).run()
        except BaseException:
            connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, _RESET_ON_CLOSE)
            raise
    return Relayed()


class _Relay:
    """The copy loop. It never blocks on one direction, or a peer that reads as it writes would stall both."""

    def __init__(self, call: Call, connection: socket.socket) -> None:
        self._call = call
        self._connection = connection
        self._unsent = memoryview(b"")
        self._is_reading = self._is_writing = True
        self._closing_at: float | None = None

    def run(self) -> None:
        call, fd = self._call, self._connection.fileno()
        while (self._is_reading or self._is_writing) and self._closing_at is None:
            flags, may_read = [call.cancelled], self._is_reading and bool(call.writable)
            if self._is_reading and not may_read:
                flags.append(call.writable)
            if self._is_writing and not self._unsent:
                flags.append(call.readable)
            wait(*flags, read=[fd] if may_read else [], write=[fd] if self._unsent else [])
            call.check()
            if self._is_writing:
                with contextlib.suppress(BlockingIOError):
                    self._write()
            if may_read:
                with contextlib.suppress(BlockingIOError):
                    self._read()
        self._linger()

    def _read(self) -> None:
        if data := self._connection.recv(_READ_BYTES):
            self._call.send(data)
        else:
            self._is_reading = False
            self._call.emit(ENDED)

    def _write(self) -> None:
        if not self._unsent and self._call.readable:
            if isinstance(item := self._call.receive(), bytes):
                self._unsent = memoryview(item)
            else:
                self._stop_writing()
                self._closing_at = None if item is None else time.monotonic() + _LINGER_S
        if self._unsent:
            try:
                self._unsent = self._unsent[self._connection.send(self._unsent) :]
            except ConnectionError:
                # A server may answer and hang up with the request half read. Its answer still counts.
                with contextlib.suppress(OSError):
                    while self._is_reading:
                        self._read()
                raise

    def _stop_writing(self) -> None:
        self._is_writing = False
        with contextlib.suppress(OSError):
            self._connection.shutdown(socket.SHUT_WR)

    def _linger(self) -> None:
        """Drain the socket: closing with bytes unread is a reset, which could lose the peer its last data."""
        fd, cancelled = self._connection.fileno(), self._call.cancelled
        while self._closing_at and (left_s := self._closing_at - time.monotonic()) > 0:
            if not wait(cancelled, read=[fd], timeout_s=left_s) or not self._connection.recv(_READ_BYTES):
                return
