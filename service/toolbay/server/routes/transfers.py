"""What the routes that carry files and archives share."""

import posixpath
import re
from collections.abc import AsyncIterator
from dataclasses import dataclass
from typing import Annotated, Any
from urllib.parse import quote

from fastapi import Query, Request
from fastapi.responses import StreamingResponse
from pydantic import AfterValidator, Field

from toolbay.calls.streams import Stream
from toolbay.core.buffers import request_buffers
from toolbay.core.errors import Code, Problem
from toolbay.core.types import NO_NUL, SandboxPath
from toolbay.server.dependencies import RawCalls
from toolbay.server.routing import MIB, BodyChunks
from toolbay_agent import wire
from toolbay_agent.definition import A, D, Operation
from toolbay_agent.models.checkpoints import Changes
from toolbay_agent.raw.archive import Unpacked
from toolbay_agent.raw.files import MAX_UPLOAD_BYTES, DownloadStart, FileEntry, Transferred
from toolbay_agent.schema import Data

OCTET_STREAM = "application/octet-stream"
MAX_KEYED_UPLOAD_BYTES = 128 * MIB


@dataclass(frozen=True, kw_only=True)
class Changing(Data):
    changes: Changes | None = None
    """With `checkpoints: "auto"`, what this request changed in the workspace. Null if nothing."""


@dataclass(frozen=True, kw_only=True)
class UploadedFile(Changing, Transferred):
    """A file that was uploaded whole."""


@dataclass(frozen=True, kw_only=True)
class UploadedArchive(Changing, Unpacked):
    """An archive that was unpacked."""


@dataclass(frozen=True, kw_only=True)
class PlacedEntry(Changing, FileEntry):
    """What was made or moved, where it is now."""


def _plain_name(name: str) -> str:
    if "/" in name or "*" in name:
        raise ValueError("give a whole name, such as `.git`, not a path or a glob")
    return name


PathQuery = Annotated[
    SandboxPath, Query(description="Absolute, relative to the workspace, or starting with `~`.")
]
ExcludeQuery = Annotated[
    list[Annotated[str, Field(min_length=1, max_length=255, pattern=NO_NUL), AfterValidator(_plain_name)]]
    | None,
    Query(description="A name to leave out at any depth, such as `.git`. Can be repeated.", max_length=64),
]

_UNSAFE_IN_A_HEADER = re.compile(r"[^\w .,+=@()\[\]-]", re.ASCII)


def binary(description: str, *media_types: str) -> dict[str, Any]:
    """Describe a plain-bytes body in OpenAPI, for a request or a response."""
    schema = {"schema": {"type": "string", "format": "binary"}}
    return {"description": description, "content": dict.fromkeys(media_types, schema)}


def binary_body(description: str) -> dict[str, Any]:
    """Build the `openapi_extra` of a route that reads its own body."""
    return {"requestBody": binary(description, OCTET_STREAM) | {"required": True}}


async def upload(raw: RawCalls, operation: Operation[A, D], arguments: A, request: Request) -> D:
    """Stream a request's body to an operation. If the body is cut short, the operation is cancelled."""
    if int(request.headers.get("content-length") or 0) > MAX_UPLOAD_BYTES:
        raise Problem(Code.BODY_TOO_LARGE, f"The body is over the limit of {MAX_UPLOAD_BYTES} bytes.")
    if request.headers.get("content-type", "").lower().startswith("multipart/form-data"):
        raise Problem(Code.INVALID_REQUEST, "Send the bytes as the body, not in a form: with curl, -T FILE.")
    if raw.key is not None:
        # A repeat is recognised by its whole body, which therefore has to be here before anything runs.
        chunks = []
        advice = "A larger upload can't have an Idempotency-Key."
        async for chunk in BodyChunks(request.scope, request.receive, MAX_KEYED_UPLOAD_BYTES, advice):
            request_buffers.get().hold(wire.cost(chunk))
            chunks.append(chunk)
        return await raw.run(operation, arguments, chunks)
    stream = await raw.open(operation, arguments)
    await stream.send_all(request.stream())
    return await stream.result()


async def download(stream: Stream[Transferred], media_type: str, name: str) -> StreamingResponse:
    """Stream a download. A failure raises a Problem before the first byte, and later cuts the connection."""
    size = (await stream.event(DownloadStart)).size_bytes
    headers = {
        "Content-Disposition": _attachment(name),
        "Cache-Control": "no-store",
        "X-Content-Type-Options": "nosniff",
    }
    if size is None:
        return StreamingResponse(stream.chunks(), headers=headers, media_type=media_type)
    headers["Content-Length"] = str(size)
    return StreamingResponse(_exactly(size, stream), headers=headers, media_type=media_type)


def name_of(path: str, fallback: str) -> str:
    name = posixpath.basename(posixpath.normpath(path))
    return fallback if name in ("", ".", "..", "~") else name


async def _exactly(size: int, stream: Stream[Transferred]) -> AsyncIterator[bytes]:
    """Yield exactly `size` bytes, delaying the last ones until the operation has succeeded."""
    last = b""
    async for chunk in stream.chunks():
        size -= len(chunk)
        if size < 0:
            raise stream.protocol_error("it sent more of a file than it announced")
        if size:
            yield chunk
        else:
            last += chunk
    if size:
        raise stream.protocol_error("it sent less of a file than it announced")
    yield last


def _attachment(name: str) -> str:
    """Build an RFC 6266 header: the exact name in `filename*`, and a safe fallback for old clients."""
    fallback = _UNSAFE_IN_A_HEADER.sub("_", name)
    return f"attachment; filename=\"{fallback}\"; filename*=UTF-8''{quote(name, safe='')}"
