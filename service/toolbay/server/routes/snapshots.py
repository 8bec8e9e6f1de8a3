"""Routes for snapshots and forks."""

from typing import Annotated

from fastapi import Depends, Path, Query, Response

from toolbay.core.rights import Caller, Right
from toolbay.schemas.events import Actor
from toolbay.schemas.sessions import Session
from toolbay.schemas.snapshots import ForkRequest, Snapshot, SnapshotPage, SnapshotRequest
from toolbay.server.dependencies import IdempotencyKey, Needs, Reader, SessionWriter, TheService
from toolbay.server.progress import WantsProgress, with_progress
from toolbay.server.routes.sessions import LabelFilter, has_labels
from toolbay.server.routing import DEFAULT_LIMIT, Cursor, Limit, new_router, page_of

router = new_router("snapshots")

SnapshotId = Annotated[str, Path(description="The snapshot's id.", max_length=64)]


@router.post(
    "/sessions/{session_id}/fork",
    status_code=201,
    response_model=Session,
    operation_id="fork_session",
    summary="Fork a session",
)
async def fork_session(
    calls: SessionWriter,
    service: TheService,
    request: ForkRequest,
    key: IdempotencyKey = None,
    progress: WantsProgress = False,
) -> Session | Response:
    """Makes an independent session with the same files, working directory, exports and settings, and answers
    once it is ready for use. Processes don't carry over."""
    return await with_progress(
        lambda: service.forks.fork(calls.caller, calls.session, request, key), progress
    )


@router.post(
    "/sessions/{session_id}/snapshots",
    status_code=201,
    response_model=Snapshot,
    operation_id="create_snapshot",
    summary="Take a snapshot",
)
async def create_snapshot(
    calls: SessionWriter,
    service: TheService,
    request: SnapshotRequest,
    key: IdempotencyKey = None,
    progress: WantsProgress = False,
) -> Snapshot | Response:
    """Saves all of the sandbox's files, installed packages included, for later sessions to start from. A
    running session is paused meanwhile, and a stopped one stays stopped. Those sessions get its command
    history, kept output and checkpoints only with `keep_history`."""
    return await with_progress(
        lambda: service.snapshots.create(calls.caller, calls.session, request, key), progress
    )


@router.get("/snapshots", operation_id="list_snapshots", summary="List snapshots")
async def list_snapshots(
    caller: Reader,
    service: TheService,
    label: LabelFilter = None,
    session_id: Annotated[str | None, Query(description="Only those of this session.", max_length=64)] = None,
    cursor: Cursor = None,
    limit: Limit = DEFAULT_LIMIT,
) -> SnapshotPage:
    """Lists the snapshots of the key's tenant, oldest first."""
    matching = (
        record
        for record in service.snapshots.all(caller.tenant)
        if session_id in (None, record.session_id) and has_labels(record.labels, label or [])
    )
    page, next_cursor = page_of(matching, lambda record: record.id, cursor, limit)
    return SnapshotPage(items=[record.view() for record in page], next_cursor=next_cursor)


@router.get("/snapshots/{snapshot_id}", operation_id="get_snapshot", summary="Get a snapshot")
async def get_snapshot(caller: Reader, service: TheService, snapshot_id: SnapshotId) -> Snapshot:
    """A snapshot outlives its session, and stays until it is deleted."""
    return service.snapshots.find(caller, snapshot_id).view()


@router.delete(
    "/snapshots/{snapshot_id}", status_code=204, operation_id="delete_snapshot", summary="Delete a snapshot"
)
async def delete_snapshot(
    caller: Annotated[Caller, Depends(Needs(Right.WRITE))], service: TheService, snapshot_id: SnapshotId
) -> None:
    """Sessions that started from it keep their files."""
    service.sessions.require_ready()
    await service.snapshots.delete(service.snapshots.find(caller, snapshot_id), Actor.of(caller))
