"""Routes for calls awaiting approval."""

from typing import Annotated

from fastapi import Depends, Path, Query, Request
from sqlalchemy import ColumnElement

from toolbay.calls.approvals import Approval, ApprovalAnswer, ApprovalPage, ApprovalRecord, ApprovalState
from toolbay.calls.runner import CallRunner
from toolbay.core.rights import Caller, Right
from toolbay.policy.visibility import Visibility
from toolbay.server.dependencies import (
    InSession,
    Reader,
    RecordReader,
    RecordVisibility,
    TheService,
    caller_of,
    visibility_in,
)
from toolbay.server.routing import Cursor, new_router, page_of
from toolbay.server.service import Service

router = new_router("approvals")

_MAX_PAGE_ITEMS = 100
_ONE = "/sessions/{session_id}/approvals/{approval_id}"

Approver = Annotated[CallRunner, Depends(InSession(Right.APPROVE))]
ApprovalId = Annotated[str, Path(description="The approval's id.", max_length=64, pattern=r"^[^\x00]*$")]
StateFilter = Annotated[ApprovalState | None, Query(description="Only approvals in this state.")]
Limit = Annotated[int, Query(description="The most items to return.", ge=1, le=_MAX_PAGE_ITEMS)]


@router.get("/approvals", operation_id="list_approvals", summary="List a tenant's approvals")
async def list_approvals(
    caller: Reader,
    service: TheService,
    state: StateFilter = None,
    cursor: Cursor = None,
    limit: Limit = _MAX_PAGE_ITEMS,
) -> ApprovalPage:
    """Lists them over all sessions. `state=pending` gives the calls that are waiting."""
    return await _page(
        service, caller, service.approvals.rows.c.tenant == caller.tenant, state, cursor, limit
    )


@router.get(
    "/sessions/{session_id}/approvals",
    operation_id="list_session_approvals",
    summary="List a session's approvals",
)
async def list_session_approvals(
    record: RecordReader,
    request: Request,
    service: TheService,
    state: StateFilter = None,
    cursor: Cursor = None,
    limit: Limit = _MAX_PAGE_ITEMS,
) -> ApprovalPage:
    """They are kept for as long as the session's journal."""
    scope = service.approvals.rows.c.session_id == record.id
    return await _page(service, caller_of(request), scope, state, cursor, limit)


@router.get(_ONE, operation_id="get_approval", summary="Get an approval")
async def get_approval(
    record: RecordReader, visibility: RecordVisibility, service: TheService, approval_id: ApprovalId
) -> Approval:
    """Shows what would run, and what became of it."""
    return _view(await service.approvals.find(record.id, approval_id), visibility())


@router.post(f"{_ONE}/approve", operation_id="approve_call", summary="Let a held call run")
async def approve_call(
    calls: Approver, service: TheService, approval_id: ApprovalId, answer: ApprovalAnswer
) -> Approval:
    """The key that made the call can't approve it."""
    approval = await service.approvals.find(calls.session.id, approval_id)
    return Approval.of(
        await service.approvals.decide(approval, calls.caller, ApprovalState.APPROVED, answer.note)
    )


@router.post(f"{_ONE}/refuse", operation_id="refuse_call", summary="Refuse a held call")
async def refuse_call(
    calls: Approver, service: TheService, approval_id: ApprovalId, answer: ApprovalAnswer
) -> Approval:
    """The call is answered with `denied` and the note."""
    approval = await service.approvals.find(calls.session.id, approval_id)
    return Approval.of(
        await service.approvals.decide(approval, calls.caller, ApprovalState.REFUSED, answer.note)
    )


async def _page(
    service: Service,
    caller: Caller,
    scope: ColumnElement[bool],
    state: ApprovalState | None,
    cursor: str | None,
    limit: int,
) -> ApprovalPage:
    rows = service.approvals.rows
    where = [scope, rows.c.id > (cursor or ""), *([rows.c.state == state] if state else [])]
    page, next_cursor = page_of(await rows.load(*where, limit=limit + 1), lambda one: one.id, None, limit)
    visibilities = {
        session_id: visibility_in(service, caller, await service.sessions.find_record(caller, session_id))()
        for session_id in {one.session_id for one in page}
    }
    items = [_view(one, visibilities[one.session_id]) for one in page]
    return ApprovalPage(items=items, next_cursor=next_cursor)


def _view(record: ApprovalRecord, visibility: Visibility) -> Approval:
    is_visible = visibility.may_see_approval(record.tool, record.asked_by.key_id)
    return Approval.of(record, is_withheld=not is_visible)
