"""The standard streams of a command in a pod."""

import asyncio
import contextlib
from collections import deque

import aiohttp

from toolbay.backends.base import Connection

# Each message begins with the number of its stream.
_STDIN, _STDOUT, _STDERR = b"\0", b"\1", b"\2"
_MESSAGE_BYTES = 256 * 1024
_SHORT_QUEUE_BYTES = 1024 * 1024
_DIAGNOSTICS_BYTES = 4096
_CLOSING_S = 2


class Stream(Connection):
    """A Connection over the WebSocket of an exec."""

    def __init__(self, socket: aiohttp.ClientWebSocketResponse) -> None:
        self._socket = socket
        self._queue: deque[bytes] = deque()
        self._queued_bytes = 0
        self._has_work = asyncio.Event()
        self._has_room = asyncio.Event()
        self._has_room.set()
        self._errors = b""
        self._is_closed = False
        self._sending = asyncio.create_task(self._send())
        self.ended = asyncio.create_task(self._close_socket())
        self.earlier_end: str | None = None
        self.loss: str | None = None

    async def read(self) -> bytes:
        while not self._is_closed:
            message = await self._socket.receive()
            if message.type is not aiohttp.WSMsgType.BINARY:
                self.close()
            elif message.data[:1] == _STDERR:
                self._errors = (self._errors + message.data[1:])[-_DIAGNOSTICS_BYTES:]
            elif message.data[:1] == _STDOUT and len(message.data) > 1:
                return bytes(message.data[1:])
        return b""

    def write(self, data: bytes) -> None:
        if self._is_closed:
            return
        for start in range(0, len(data), _MESSAGE_BYTES):
            self._queue.append(_STDIN + data[start : start + _MESSAGE_BYTES])
        self._queued_bytes += len(data)
        self._has_work.set()
        if self._queued_bytes > _SHORT_QUEUE_BYTES:
            self._has_room.clear()

    async def drain(self) -> None:
        await self._has_room.wait()

    def close(self) -> None:
        self._is_closed = True
        self._sending.cancel()
        self._has_room.set()

    def diagnostics(self) -> str:
        """Return the relay's standard error. The sandbox agent's is the pod's log."""
        return self._errors.decode(errors="replace")

    async def _send(self) -> None:
        with contextlib.suppress(aiohttp.ClientError, OSError):
            while await self._has_work.wait():
                while self._queue:
                    await self._socket.send_bytes(message := self._queue.popleft())
                    self._queued_bytes -= len(message) - len(_STDIN)
                    if self._queued_bytes <= _SHORT_QUEUE_BYTES:
                        self._has_room.set()
                self._has_work.clear()

    async def _close_socket(self) -> None:
        await asyncio.wait([self._sending])
        self.close()
        self._queue.clear()
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(_CLOSING_S):
                await self._socket.close()
