"""Routes for a session's journal. They work for as long as it is kept, also after the session has gone."""

from collections.abc import AsyncIterator
from typing import Annotated

from fastapi import Header, Query, Request, Response
from fastapi.responses import StreamingResponse

from toolbay.core.pacing import SLICE, paced, slices
from toolbay.schemas.events import EventPage, Verification
from toolbay.server import sse
from toolbay.server.dependencies import RecordReader, RecordVisibility, TheService
from toolbay.server.routes import transfers
from toolbay.server.routing import DEFAULT_LIMIT, Limit, session_router
from toolbay.store.journal_reader import Line

router = session_router("journal")

JSON_LINES = "application/jsonl"
_SEQ = r"^[0-9]{1,18}$"
_LIVE = {sse.MEDIA_TYPE: {"schema": {"type": "string"}}}


@router.get(
    "/events",
    operation_id="list_events",
    summary="Read or follow the journal",
    response_model=EventPage,
    responses={200: {"description": "A page, or a stream of events.", "content": _LIVE}},
)
async def list_events(
    record: RecordReader,
    visibility: RecordVisibility,
    service: TheService,
    request: Request,
    cursor: Annotated[str | None, Query(description="The `seq` to start after.", pattern=_SEQ)] = None,
    tail: Annotated[
        int | None,
        Query(description="Start this many events before the end, if there is no `cursor`.", ge=0, le=10**9),
    ] = None,
    limit: Limit = DEFAULT_LIMIT,
    last_event_id: Annotated[
        str | None, Header(description="Resumes a stream after that event.", pattern=_SEQ)
    ] = None,
) -> Response:
    """With `Accept: text/event-stream`, sends the events so far and then each new one, until the session is
    deleted. Each has its `seq` as its id. The contents of calls that the key could not have made are
    withheld."""
    if tail is not None and cursor is None:
        cursor = str(max(await service.journal.length(record.id) - tail, 0))
    if request.headers.get("accept", "").startswith(sse.MEDIA_TYPE):
        stored = service.journal.follow(record.id, int(last_event_id or cursor or 0))
        return sse.EventStream(_live(service.journal_filter.lines(record.id, stored, visibility)))
    lines, more = await service.journal.page(record.id, int(cursor or 0), limit)
    lines = [await service.journal_filter.line(record.id, line, visibility()) for line in lines]
    next_cursor = f'"{lines[-1].seq}"' if more else "null"
    items = ",".join(line.text for line in lines)
    return Response(f'{{"items":[{items}],"next_cursor":{next_cursor}}}', media_type="application/json")


@router.get(
    "/events/export",
    operation_id="export_events",
    summary="Export the journal",
    response_class=StreamingResponse,
    responses={200: transfers.binary("One event on each line.", JSON_LINES)},
)
async def export_events(
    record: RecordReader, visibility: RecordVisibility, service: TheService
) -> StreamingResponse:
    """JSON Lines, byte for byte as they were hashed, up to the first event that is withheld from the key."""
    lines = service.journal_filter.lines(record.id, service.journal.all(record.id), visibility)
    return StreamingResponse(_exported(lines), media_type=JSON_LINES)


@router.get("/events/verify", operation_id="verify_events", summary="Verify the journal")
async def verify_events(
    record: RecordReader, visibility: RecordVisibility, service: TheService
) -> Verification:
    """Checks each event's hash, and that none is missing or out of place. It checks withheld events too."""
    return await service.journal_filter.verify(record.id, visibility())


async def _exported(lines: AsyncIterator[Line]) -> AsyncIterator[str]:
    """Yield lines in slices, since encoding a whole one would double the memory of an unread export."""
    async for line in lines:
        if len(line.text) < SLICE:
            yield f"{line.text}\n"
        else:
            async for piece in paced(slices(line.text)):
                yield piece
            yield "\n"


async def _live(lines: AsyncIterator[Line]) -> AsyncIterator[sse.ServerEvent]:
    async for line in lines:
        yield sse.ServerEvent("message", line.text, str(line.seq))
        del line  # It may be large, and the next may be long in coming.
