"""Routes for files, for programs: exact bytes, outside the path policy."""

from collections.abc import AsyncIterator
from typing import Annotated

from fastapi import Query, Request
from fastapi.responses import StreamingResponse

from toolbay.calls.streams import Stream
from toolbay.core.types import MAX_PAGE_ITEMS
from toolbay.schemas.sessions import UserName
from toolbay.server.dependencies import Raw, RawOnce
from toolbay.server.routes import transfers
from toolbay.server.routes.transfers import OCTET_STREAM, ExcludeQuery, PathQuery, PlacedEntry, UploadedFile
from toolbay.server.routing import Limit, session_router
from toolbay.server.sse import EventStream, ServerEvent, event_stream
from toolbay_agent.models.files import FileChange
from toolbay_agent.raw import files, watch

router = session_router("files")

Mode = Annotated[
    str | None,
    Query(
        description="Octal permission bits, such as `755`. Without them a file keeps its own.",
        pattern=files.MODE_PATTERN,
    ),
]
User = Annotated[
    UserName | None,
    Query(description="In a root session, whom to act as: a name or a number, with an optional `:group`."),
]
NameCursor = Annotated[
    str | None, Query(description="The `next_cursor` of the page before.", pattern="^([0-9a-f]{2}){0,255}$")
]


@router.put(
    "/files",
    operation_id="upload_file",
    summary="Upload a file",
    openapi_extra=transfers.binary_body("The file's bytes."),
)
async def upload_file(
    raw: RawOnce, request: Request, path: PathQuery, mode: Mode = None, user: User = None
) -> UploadedFile:
    """Creates or replaces a file, with its parents. An upload that fails or is cut short changes nothing."""
    arguments = files.UploadArguments(path=path, mode=mode, user=user)
    uploaded = await transfers.upload(raw, files.UPLOAD, arguments, request)
    return UploadedFile(**vars(uploaded), changes=raw.changes)


@router.get(
    "/files",
    operation_id="download_file",
    summary="Download a file",
    response_class=StreamingResponse,
    responses={200: transfers.binary("The file's bytes.", OCTET_STREAM)},
)
async def download_file(raw: Raw, path: PathQuery, user: User = None) -> StreamingResponse:
    """Returns a regular file. A failure after the first byte cuts the connection before the body's end."""
    stream = await raw.open(files.DOWNLOAD, files.FileArguments(path=path, user=user))
    return await transfers.download(stream, OCTET_STREAM, transfers.name_of(path, "file"))


@router.delete("/files", status_code=204, operation_id="remove_file", summary="Remove a file or a directory")
async def remove_file(
    raw: RawOnce,
    path: PathQuery,
    recursive: Annotated[bool, Query(description="Whether a directory goes with its content.")] = False,
    user: User = None,
) -> None:
    """Removes a link and never its target. The workspace and the working directory can't be removed."""
    await raw.run(files.REMOVE, files.RemoveArguments(path=path, recursive=recursive, user=user))


@router.get("/files/stat", operation_id="stat_file", summary="Describe a path")
async def stat_file(
    raw: Raw,
    path: PathQuery,
    follow: Annotated[bool, Query(description="Whether a link stands for what it leads to.")] = True,
    user: User = None,
) -> files.FileEntry:
    """Returns the type, size, mode, owner and time of whatever is at the path."""
    return await raw.run(files.STAT, files.StatArguments(path=path, follow=follow, user=user))


@router.get("/files/realpath", operation_id="resolve_path", summary="Resolve a path")
async def resolve_path(raw: Raw, path: PathQuery, user: User = None) -> files.RealPath:
    """Resolves every link in a path, which need not exist."""
    return await raw.run(files.REALPATH, files.FileArguments(path=path, user=user))


@router.get("/files/list", operation_id="list_files", summary="List a directory")
async def list_files(
    raw: Raw,
    path: PathQuery = ".",
    cursor: NameCursor = None,
    limit: Limit = MAX_PAGE_ITEMS,
    user: User = None,
) -> files.FilePage:
    """Lists every entry of one directory, by name. A link is described as a link."""
    return await raw.run(files.LIST, files.ListArguments(path=path, cursor=cursor, limit=limit, user=user))


@router.post("/files/mkdir", operation_id="make_directory", summary="Make a directory")
async def make_directory(raw: RawOnce, arguments: files.MakeDirectoryArguments) -> PlacedEntry:
    """Makes a directory and its missing parents."""
    return PlacedEntry(**vars(await raw.run(files.MKDIR, arguments)), changes=raw.changes)


@router.post("/files/move", operation_id="move_file", summary="Move a file or a directory")
async def move_file(raw: RawOnce, arguments: files.MoveArguments) -> PlacedEntry:
    """Gives a file, a link or a directory a new path, also on another file system."""
    return PlacedEntry(**vars(await raw.run(files.MOVE, arguments)), changes=raw.changes)


@router.get(
    "/files/watch",
    operation_id="watch_files",
    summary="Follow the changes in a directory",
    response_class=EventStream,
    responses=event_stream("An event for each change, named for its `type`.", FileChange),
)
async def watch_files(
    raw: Raw,
    path: PathQuery = ".",
    recursive: Annotated[bool, Query(description="Whether subdirectories count, new ones too.")] = False,
    exclude: ExcludeQuery = None,
) -> EventStream:
    """Sends `ready`, then each change, until the caller hangs up or the directory itself is gone."""
    arguments = watch.WatchArguments(path=path, recursive=recursive, exclude=exclude or [])
    stream = await raw.open(watch.FOLLOW, arguments)
    return EventStream(_changes(await stream.event(FileChange), stream))


async def _changes(first: FileChange, stream: Stream[watch.WatchEnded]) -> AsyncIterator[ServerEvent]:
    yield ServerEvent(first.type, first)
    while (change := await stream.receive(FileChange)) is not None:
        if isinstance(change, bytes):
            raise stream.protocol_error("it sent bytes in place of an event")
        yield ServerEvent(change.type, change)
