"""The route that runs a command for a program."""

import base64
import binascii
import json
from collections.abc import Iterator
from dataclasses import dataclass, field, fields
from typing import Annotated

from fastapi import Body
from fastapi.responses import StreamingResponse

from toolbay.core.buffers import request_buffers
from toolbay.core.errors import Code, Problem
from toolbay.core.pacing import SLICE, paced, pause, slices
from toolbay.schemas.sessions import Environment, UserName
from toolbay.server.dependencies import RawOnce
from toolbay.server.routes.transfers import Changing
from toolbay.server.routing import MIB, body_limit, session_router
from toolbay_agent.models.processes import Ending
from toolbay_agent.raw.exec import MAX_STREAM_BYTES, RUN, CommandArguments, CommandFields, StreamSwitch

MAX_BODY_BYTES = 96 * MIB

_PIECE_BYTES = SLICE // 4 * 3
_ITEMS_PER_PAUSE = 2000
_NO_WHITESPACE = str.maketrans("", "", " \t\r\n")

router = session_router("commands")


@dataclass(frozen=True, kw_only=True)
class CommandRequest(CommandFields):
    env: Environment = field(default_factory=dict)
    """Variables over the image's and the session's. What `bash` calls exported is not seen."""
    user: UserName | None = None
    """In a root session, whom to run as: a name or a number, with an optional `:group`."""
    stdin_base64: str | None = None
    """All of its standard input, up to 64 MiB. Without it, that of a background process stays open."""

    def arguments(self) -> CommandArguments:
        given = {each.name: getattr(self, each.name) for each in fields(CommandFields)}
        return CommandArguments(
            **given, env=self.env, user=self.user, has_stdin=self.stdin_base64 is not None
        )


@dataclass(frozen=True, kw_only=True)
class ExecResult(Changing, Ending):
    stdout_base64: str
    """All that it wrote to standard output."""
    stderr_base64: str
    """All that it wrote to standard error."""


Command = Annotated[
    CommandRequest,
    Body(
        openapi_examples={
            "argv": {"summary": "A program", "value": {"argv": ["python3", "-m", "pytest", "-q"]}},
            "command": {
                "summary": "A pipeline",
                "value": {"command": "sort | uniq", "stdin_base64": "YgphCg=="},
            },
        }
    ),
]


@router.post("/exec", operation_id="exec_command", summary="Run a command", response_model=ExecResult)
@body_limit(MAX_BODY_BYTES)
async def exec_command(raw: RawOnce, request: Command) -> StreamingResponse:
    """Runs a command to its end and returns its exact output. A failure of the command is still a 200.

    A missing program exits with 127, and one that can't be run with 126. More than 64 MiB on either stream
    kills the command and is a 413.
    """
    stdin = await decode(request.stdin_base64, "stdin_base64")
    recording = await raw.record(RUN, request.arguments(), None if request.stdin_base64 is None else stdin)
    output: dict[str, list[bytes]] = {"stdout": [], "stderr": []}
    current = output["stdout"]
    for count, item in enumerate(recording.items(StreamSwitch), 1):
        if isinstance(item, StreamSwitch):
            current = output[item.stream]
        else:
            current.append(item)
        if count % _ITEMS_PER_PAUSE == 0:
            await pause()
    head = vars(recording.data) | {"changes": recording.changes}
    return StreamingResponse(paced(_encode(head, output)), media_type="application/json")


async def decode(text: str | None, name: str) -> list[bytes]:
    """Decode a base64 field, which may be wrapped in lines as `base64` prints it."""
    pieces, rest = [], ""
    try:
        async for part in paced(slices(text or "")):
            rest += part.translate(_NO_WHITESPACE) if part.isascii() else part
            whole = len(rest) // 4 * 4
            pieces.append(binascii.a2b_base64(rest[:whole], strict_mode=True))
            request_buffers.get().hold(len(pieces[-1]))
            rest = rest[whole:]
        binascii.a2b_base64(rest, strict_mode=True)
    except ValueError as error:
        fault = f"not valid base64: {error}"
        raise Problem(Code.INVALID_REQUEST, f"{name} is {fault}.", fields={name: fault}) from None
    if sum(map(len, pieces)) > MAX_STREAM_BYTES:
        raise Problem(
            Code.BODY_TOO_LARGE,
            f"{name} holds over {MAX_STREAM_BYTES // MIB} MiB. Upload a file for the command to read.",
        )
    return pieces


def _encode(head: dict[str, object], output: dict[str, list[bytes]]) -> Iterator[bytes]:
    """Encode an ExecResult as JSON, with no second copy of the output."""
    text = json.dumps(head, separators=(",", ":"), default=vars).encode().removesuffix(b"}")
    for name, items in output.items():
        text += f',"{name}_base64":"'.encode()
        data = bytearray()
        for item in items:
            data += item
            while len(data) >= _PIECE_BYTES:
                yield text + base64.b64encode(data[:_PIECE_BYTES])
                text = b""
                del data[:_PIECE_BYTES]
        text += base64.b64encode(data) + b'"'
    yield text + b"}"
