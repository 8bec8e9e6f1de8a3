"""Routes for previews: URLs that lead to a port in the sandbox."""

from typing import Annotated

from fastapi import Depends, Path, Request

from toolbay.calls.runner import CallRunner
from toolbay.core.rights import Right
from toolbay.schemas.previews import Preview, PreviewPage, PreviewRequest
from toolbay.server.dependencies import InSession, TheService, service_of
from toolbay.server.routing import DEFAULT_LIMIT, Cursor, Limit, page_of, session_router
from toolbay.sessions.previews.manager import LivePreview

router = session_router("previews")

# Whoever reaches a port can do what the server there can, which for a notebook is to run commands.
Host = Annotated[CallRunner, Depends(InSession(Right.SHELL))]
PreviewId = Annotated[str, Path(description="The preview's id.", max_length=64)]


@router.post("/ports", status_code=201, operation_id="create_preview", summary="Make a preview URL")
async def create_preview(calls: Host, service: TheService, http: Request, request: PreviewRequest) -> Preview:
    """A signed URL that passes HTTP and WebSockets to a port in the sandbox, for whoever has it, until it
    expires. Each has a host name of its own."""
    return _view(await service.previews.create(calls.caller, calls.session, request), http)


@router.get("/ports", operation_id="list_previews", summary="List previews")
async def list_previews(
    calls: Host, service: TheService, http: Request, cursor: Cursor = None, limit: Limit = DEFAULT_LIMIT
) -> PreviewPage:
    """Lists those that have neither expired nor been revoked, with their URLs."""
    page, next_cursor = page_of(service.previews.of(calls.session), lambda it: it.record.id, cursor, limit)
    return PreviewPage(items=[_view(preview, http) for preview in page], next_cursor=next_cursor)


@router.delete(
    "/ports/{preview_id}", status_code=204, operation_id="revoke_preview", summary="Revoke a preview"
)
async def revoke_preview(calls: Host, service: TheService, preview_id: PreviewId) -> None:
    """Also ends its open requests and WebSockets."""
    await service.previews.revoke(calls.caller, calls.session, preview_id)


def _view(preview: LivePreview, http: Request) -> Preview:
    hosts = service_of(http).previews.hosts
    url = hosts.origin(preview.label, http.scope["scheme"], http.headers.get("host", ""))
    return Preview(**vars(preview.record), url=url)
