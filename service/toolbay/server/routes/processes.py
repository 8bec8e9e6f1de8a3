"""Routes for background processes and their live output."""

from collections.abc import AsyncIterator
from dataclasses import dataclass
from typing import Annotated

from fastapi import Header, Path, Query

from toolbay.calls.streams import Stream
from toolbay.core.types import MAX_PAGE_ITEMS, Input, Page
from toolbay.server.dependencies import Raw, RawOnce
from toolbay.server.routes.exec import MAX_BODY_BYTES, Command, decode
from toolbay.server.routing import Cursor, Limit, body_limit, page_of, session_router
from toolbay.server.sse import EventStream, ServerEvent, event_stream
from toolbay_agent.models.processes import MAX_POSITION, ProcessInfo
from toolbay_agent.raw import processes
from toolbay_agent.raw.processes import IdArguments, InputWritten, OutputChunk

router = session_router("commands")

ProcessId = Annotated[str, Path(description="The process's id.", max_length=64)]


class ProcessPage(Page):
    items: list[ProcessInfo]
    """Oldest first."""


@dataclass(frozen=True, kw_only=True)
class ProcessInput(processes.InputFields):
    data_base64: str = ""
    """Bytes for its standard input, up to 64 MiB."""


class ProcessSignal(Input):
    signal: str | int | None = None
    """A name such as `INT`, or a number. Without one: SIGTERM, then SIGKILL after 2 s."""


@router.post(
    "/processes", status_code=201, operation_id="start_process", summary="Start a background process"
)
@body_limit(MAX_BODY_BYTES)
async def start_process(raw: RawOnce, request: Command) -> ProcessInfo:
    """Starts a command as `exec` would, and returns at once. Its output is kept in the sandbox."""
    stdin = await decode(request.stdin_base64, "stdin_base64")
    arguments = request.arguments()
    return await raw.run(processes.START, arguments, stdin if arguments.has_stdin else None)


@router.get("/processes", operation_id="list_processes", summary="List processes")
async def list_processes(raw: Raw, cursor: Cursor = None, limit: Limit = MAX_PAGE_ITEMS) -> ProcessPage:
    """Lists background processes, and any other command for as long as it or something it started runs."""
    listed = await raw.run(processes.LIST, processes.ListProcessesArguments())
    items, next_cursor = page_of(sorted(listed.items, key=_order), _order, cursor, limit)
    return ProcessPage(items=items, next_cursor=next_cursor)


@router.get("/processes/{process_id}", operation_id="get_process", summary="Describe a process")
async def get_process(raw: Raw, process_id: ProcessId) -> ProcessInfo:
    """Says whether it runs, or how it ended."""
    return await raw.run(processes.GET, IdArguments(id=process_id))


@router.delete(
    "/processes/{process_id}", status_code=204, operation_id="remove_process", summary="Remove a process"
)
async def remove_process(raw: RawOnce, process_id: ProcessId) -> None:
    """Kills whatever of it still runs, and deletes its record and its output."""
    await raw.run(processes.REMOVE, IdArguments(id=process_id))


@router.post("/processes/{process_id}/input", operation_id="write_to_process", summary="Write to a process")
@body_limit(MAX_BODY_BYTES)
async def write_to_process(raw: RawOnce, process_id: ProcessId, request: ProcessInput) -> InputWritten:
    """Writes to its standard input, closes that, or both. Writing to a closed input is a 409."""
    data = await decode(request.data_base64, "data_base64")
    arguments = processes.InputArguments(id=process_id, close=request.close, timeout_ms=request.timeout_ms)
    return await raw.run(processes.INPUT, arguments, data)


@router.post(
    "/processes/{process_id}/signal", operation_id="signal_process", summary="Signal or stop a process"
)
async def signal_process(raw: RawOnce, process_id: ProcessId, request: ProcessSignal) -> ProcessInfo:
    """Signals it and all that it started. With no signal, or `KILL`, they are gone when this returns."""
    return await raw.run(processes.SIGNAL, processes.SignalArguments(id=process_id, signal=request.signal))


@router.get(
    "/processes/{process_id}/output",
    operation_id="follow_process",
    summary="Follow a process's output",
    response_class=EventStream,
    responses=event_stream(
        "`status`, then `stdout` and `stderr` events, each an OutputChunk, then `exit`.",
        OutputChunk | ProcessInfo,
    ),
)
async def follow_process(
    raw: Raw,
    process_id: ProcessId,
    offset: Annotated[int, Query(description="The byte to start at.", ge=0, le=MAX_POSITION)] = 0,
    last_event_id: Annotated[
        int | None,
        Header(description="Resumes after that event, whatever `offset` says.", ge=0, le=MAX_POSITION),
    ] = None,
) -> EventStream:
    """Sends the kept output, then more as it is written, and ends with the exit. Hanging up kills nothing."""
    start = offset if last_event_id is None else last_event_id
    stream = await raw.open(processes.FOLLOW, processes.FollowArguments(id=process_id, offset=start))
    return EventStream(_events(await stream.event(ProcessInfo), stream))


async def _events(status: ProcessInfo, stream: Stream[ProcessInfo]) -> AsyncIterator[ServerEvent]:
    yield ServerEvent("status", status)
    while (chunk := await stream.receive(OutputChunk)) is not None:
        if isinstance(chunk, bytes):
            raise stream.protocol_error("it sent bytes in place of an event")
        yield ServerEvent(chunk.stream, chunk, str(chunk.next_offset))
    yield ServerEvent("exit", await stream.result())


def _order(info: ProcessInfo) -> str:
    return f"{info.started_at}{info.id}"
