"""Routes that list a tenant's journals and free their space."""

from typing import Annotated

from fastapi import Depends

from toolbay.core.rights import Right
from toolbay.schemas.records import SessionRecord
from toolbay.server.dependencies import InRecord, Reader, TheService
from toolbay.server.routing import DEFAULT_LIMIT, Cursor, Limit, new_router
from toolbay.sessions.journal_quota import JournalPage

router = new_router("journal")


@router.get("/journals", operation_id="list_journals", summary="List journals")
async def list_journals(
    caller: Reader, service: TheService, cursor: Cursor = None, limit: Limit = DEFAULT_LIMIT
) -> JournalPage:
    """With their sizes, and also those of deleted sessions."""
    return await service.journal_quota.page(caller.tenant, cursor, limit)


@router.delete(
    "/sessions/{session_id}/events",
    operation_id="delete_events",
    summary="Delete the journal of a deleted session",
    status_code=204,
)
async def delete_events(
    record: Annotated[SessionRecord, Depends(InRecord(Right.MANAGE))], service: TheService
) -> None:
    """Frees its space in the tenant's quota. It needs the `manage` right."""
    await service.journal_quota.delete(record, service.tenants[record.tenant])
