"""Joins this process's terminal to one in a sandbox."""

import asyncio
import contextlib
import json
import os
import signal
import sys
import termios
import tty
from collections.abc import Iterator
from typing import Any

import httpx
from websockets.asyncio.client import ClientConnection, connect
from websockets.exceptions import InvalidStatus, WebSocketException

from toolbay.cli.common import Refusal
from toolbay.client import Session
from toolbay.client.connection import proxy_for

LEAVE = b"\x1d"
"""Ctrl-]"""

_INPUT_BYTES = 64 * 1024
_REJOIN_ATTEMPTS = 60
_REJOIN_PAUSE_S = 0.5


class _ConnectionLost(Exception):
    """The connection failed, and the terminal may well run on."""


class Terminal:
    def __init__(self, session: Session, command: str | None, terminal_id: str | None) -> None:
        self.id = terminal_id
        self._session = session
        self._command = command
        self._offset = 0
        self._attempts_left = 0
        self._outgoing: asyncio.Queue[bytes | str] = asyncio.Queue()

    def run(self) -> int | None:
        """Run the terminal. Returns the program's exit code, or None if the user left it running."""
        with _raw_mode():
            return asyncio.run(self._run_until_detached())

    async def _run_until_detached(self) -> int | None:
        loop, connection = asyncio.get_running_loop(), asyncio.create_task(self._connect_with_retries())

        def on_keys() -> None:
            keys = b""
            with contextlib.suppress(OSError):
                keys = os.read(sys.stdin.fileno(), _INPUT_BYTES)
            if keys and LEAVE not in keys:
                self._outgoing.put_nowait(keys)
            else:
                loop.remove_reader(sys.stdin.fileno())
                connection.cancel()

        loop.add_reader(sys.stdin.fileno(), on_keys)
        loop.add_signal_handler(
            signal.SIGWINCH, lambda: self._outgoing.put_nowait(json.dumps({"type": "resize", **_size()}))
        )
        await asyncio.wait([connection])
        return None if connection.cancelled() else connection.result()

    async def _connect_with_retries(self) -> int:
        while True:
            try:
                return await self._connect_once()
            except (_ConnectionLost, OSError, WebSocketException) as error:
                if isinstance(error, BrokenPipeError) or self._attempts_left == 0:
                    raise Refusal(f"The connection to the terminal failed: {error}") from None
                self._attempts_left -= 1
                await asyncio.sleep(_REJOIN_PAUSE_S)

    async def _connect_once(self) -> int:
        size: dict[str, Any] = _size()
        url, headers = self._session.terminal_address(
            command=self._command, terminal_id=self.id, offset=self._offset if self.id else None, **size
        )
        proxy = proxy_for(httpx.URL("http" + url.removeprefix("ws")))
        try:
            # Opening may wait for an approval, or for a stopped sandbox to start.
            async with connect(
                url,
                additional_headers=headers,
                proxy=proxy,
                open_timeout=None,
                max_size=None,
                close_timeout=1,
            ) as socket:
                sending = asyncio.create_task(self._send(socket))
                try:
                    return await self._receive(socket)
                finally:
                    sending.cancel()
        except InvalidStatus as refused:
            detail = str(refused)
            with contextlib.suppress(ValueError, KeyError, TypeError):
                detail = json.loads(refused.response.body)["detail"]
            raise (_ConnectionLost if refused.response.status_code >= 500 else Refusal)(detail) from None

    async def _send(self, socket: ClientConnection) -> None:
        with contextlib.suppress(WebSocketException):
            while True:
                await socket.send(await self._outgoing.get())

    async def _receive(self, socket: ClientConnection) -> int:
        async for frame in socket:
            if isinstance(frame, bytes):
                self._offset += len(frame)
                sys.stdout.buffer.write(frame)
                sys.stdout.buffer.flush()
                continue
            match json.loads(frame):
                case {"type": "ready", "id": terminal_id, "offset": offset}:
                    self.id, self._offset, self._command = terminal_id, offset, None
                    self._attempts_left = _REJOIN_ATTEMPTS
                case {"type": "skip", "size_bytes": size}:
                    self._offset += size
                case {"type": "exit", "exit_code": code, "signal": number}:
                    return int(128 + (number or 0) if code is None else code)
                case {"type": "error", "detail": detail}:
                    raise _ConnectionLost(detail)
        raise _ConnectionLost("the server closed it")


def _size() -> dict[str, int]:
    columns, rows = os.get_terminal_size(sys.stdin.fileno())
    return {"cols": columns or 80, "rows": rows or 24}


@contextlib.contextmanager
def _raw_mode() -> Iterator[None]:
    """Put the terminal in raw mode, keeping what was typed ahead."""
    before = termios.tcgetattr(sys.stdin)
    tty.setraw(sys.stdin, termios.TCSADRAIN)
    try:
        yield
    finally:
        with contextlib.suppress(termios.error):
            termios.tcsetattr(sys.stdin, termios.TCSADRAIN, before)
