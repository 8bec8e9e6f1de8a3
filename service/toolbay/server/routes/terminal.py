"""Terminals: a WebSocket to use one, and routes to list and end them."""

import asyncio
import contextlib
from typing import Annotated

import pydantic_core
from fastapi import Path, Query, WebSocket, WebSocketDisconnect, status
from pydantic import Field, ValidationError

from toolbay.calls.streams import Stream
from toolbay.core.errors import Code, Problem
from toolbay.core.types import NO_NUL, Input, SandboxPath, adapter
from toolbay.server.dependencies import Raw, RawOnce
from toolbay.server.routing import session_router
from toolbay_agent.errors import ErrorCode
from toolbay_agent.raw import terminal
from toolbay_agent.raw.control import NoArguments
from toolbay_agent.raw.terminal import MAX_CELLS, TerminalExit, TerminalReady, TerminalResize, TerminalSkip

router = session_router("terminals")

_MAX_COMMAND_CHARS = 16 * 1024
_INPUT_TIMEOUT_S = 60
_DRAIN_TIMEOUT_S = 2

TerminalId = Annotated[str, Path(description="The terminal's id.", max_length=64)]


class TerminalQuery(Input):
    id: str | None = Field(default=None, max_length=64)
    offset: int = Field(default=0, ge=0, lt=2**63)
    command: str | None = Field(default=None, max_length=_MAX_COMMAND_CHARS, pattern=NO_NUL)
    cwd: SandboxPath | None = None
    cols: int | None = Field(default=None, ge=1, le=MAX_CELLS)
    rows: int | None = Field(default=None, ge=1, le=MAX_CELLS)


@router.websocket("/terminal")
async def use_terminal(raw: Raw, socket: WebSocket, query: Annotated[TerminalQuery, Query()]) -> None:
    """Opens a terminal, or with `id` rejoins one. What fails before `ready` refuses the handshake."""
    if query.id is None:
        opening = terminal.OpenArguments(
            command=query.command, cwd=query.cwd, cols=query.cols, rows=query.rows
        )
        stream = await raw.open(terminal.OPEN, opening)
    elif query.command is None and query.cwd is None:
        joining = terminal.JoinArguments(id=query.id, offset=query.offset, cols=query.cols, rows=query.rows)
        stream = await raw.open(terminal.JOIN, joining)
    else:
        raise Problem(Code.INVALID_REQUEST, "`command` and `cwd` are for a new terminal, so leave out `id`.")
    ready = await stream.event(TerminalReady)
    await socket.accept()
    await _Bridge(socket, stream).run(ready)


@router.get("/terminals", operation_id="list_terminals", summary="List terminals")
async def list_terminals(raw: Raw) -> terminal.TerminalPage:
    """Lists the terminals that run or lately ended.

    To open or rejoin one, connect a WebSocket to `/v1/sessions/{session_id}/terminal`.
    """
    return await raw.run(terminal.LIST, NoArguments())


@router.delete(
    "/terminals/{terminal_id}", status_code=204, operation_id="end_terminal", summary="End a terminal"
)
async def end_terminal(raw: RawOnce, terminal_id: TerminalId) -> None:
    """Hangs up, kills whatever the terminal started, and forgets its output."""
    await raw.run(terminal.END, terminal.EndArguments(id=terminal_id))


class _Bridge:
    """Joins one WebSocket to one connection of a terminal."""

    def __init__(self, socket: WebSocket, stream: Stream[TerminalExit]) -> None:
        self._socket = socket
        self._stream = stream

    async def run(self, ready: TerminalReady) -> None:
        await self._send(ready)
        sides = [asyncio.create_task(self._relay_input()), asyncio.create_task(self._relay_output())]
        try:
            done, _ = await asyncio.wait(sides, return_when=asyncio.FIRST_COMPLETED)
            for side in done:
                side.result()
            # What was typed just before the caller left is still on its way to the program.
            await asyncio.wait(sides[1:], timeout=_DRAIN_TIMEOUT_S)
            closing = status.WS_1000_NORMAL_CLOSURE
        except Problem as problem:
            await self._send_error(problem)
            closing = status.WS_1011_INTERNAL_ERROR
        finally:
            for side in sides:
                side.cancel()
            await asyncio.gather(*sides, return_exceptions=True)
        with _ignore_disconnect():
            await self._socket.close(closing)

    async def _relay_input(self) -> None:
        while (message := await self._socket.receive())["type"] == "websocket.receive":
            try:
                # While this waits, a hang-up would go unnoticed.
                async with asyncio.timeout(_INPUT_TIMEOUT_S):
                    if message.get("bytes") is not None:
                        await self._stream.send(message["bytes"])
                    else:
                        await self._control(message["text"])
            except TimeoutError:
                detail = f"The program has not taken its input for {_INPUT_TIMEOUT_S} s. Some of it is lost."
                raise Problem(ErrorCode.TIMEOUT, detail) from None
        await self._stream.end()

    async def _control(self, text: str) -> None:
        try:
            resize = adapter(TerminalResize).validate_json(text)
        except ValidationError:
            detail = (
                'A text frame must be like {"type": "resize", "cols": 80, "rows": 24}, with sizes from 1 to '
                f"{MAX_CELLS}. Send keys in binary frames."
            )
            await self._send_error(Problem(Code.INVALID_REQUEST, detail))
        else:
            await self._stream.emit(resize)

    async def _relay_output(self) -> None:
        while (item := await self._stream.receive(TerminalSkip)) is not None:
            await self._send(item)
        await self._send(await self._stream.result())

    async def _send_error(self, problem: Problem) -> None:
        await self._send({"type": "error", "code": problem.code, "detail": problem.detail})

    async def _send(self, item: object) -> None:
        with _ignore_disconnect():
            if isinstance(item, bytes):
                await self._socket.send_bytes(item)
            else:
                await self._socket.send_text(pydantic_core.to_json(item).decode())


def _ignore_disconnect() -> contextlib.suppress:
    """Suppress what Starlette raises for a caller who left: the first error at once, the second later."""
    return contextlib.suppress(WebSocketDisconnect, RuntimeError)
