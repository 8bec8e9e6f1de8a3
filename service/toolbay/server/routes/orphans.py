"""The operator's routes for sandboxes and snapshots that have no record."""

import asyncio
from typing import Annotated

from fastapi import Path
from pydantic import ConfigDict

from toolbay.core.errors import Problem
from toolbay.core.types import Input
from toolbay.schemas.access import TenantName
from toolbay.schemas.events import Actor
from toolbay.server.dependencies import Operator, TheService
from toolbay.server.routing import DEFAULT_LIMIT, Cursor, Limit, new_router, page_of
from toolbay.sessions.orphans import Adoption, OrphanPage

router = new_router("orphans")

OrphanId = Annotated[str, Path(description="The orphan's id.", max_length=128)]


class AdoptionRequest(Input):
    model_config = ConfigDict(json_schema_extra={"examples": [{"tenant": "default"}]})

    tenant: TenantName
    """Who gets it, with all its files."""


@router.get("/orphans", operation_id="list_orphans", summary="List orphans")
async def list_orphans(
    _: Operator, service: TheService, cursor: Cursor = None, limit: Limit = DEFAULT_LIMIT
) -> OrphanPage:
    """Lists the sandboxes and snapshots of which the database has no record, such as those made since a
    backup that was restored. They are stopped, and kept until they are adopted or deleted."""
    service.sessions.require_ready()
    found = await service.orphans.after(cursor, limit + 1)
    page, next_cursor = page_of(found, lambda orphan: orphan.id, cursor, limit)
    return OrphanPage(items=page, next_cursor=next_cursor)


@router.post("/orphans/{orphan_id}/adopt", operation_id="adopt_orphan", summary="Adopt an orphan")
async def adopt_orphan(
    caller: Operator, service: TheService, orphan_id: OrphanId, request: AdoptionRequest
) -> Adoption:
    """Makes it a tenant's session or snapshot, with its files. A session gets default settings, since its
    variables, secrets, policy and journal were in the database."""
    service.sessions.require_ready()
    adoption = service.orphans.adopt(orphan_id, request.tenant, Actor.of(caller))
    return await asyncio.shield(service.tasks.spawn(adoption, expected=Problem))


@router.delete(
    "/orphans/{orphan_id}", status_code=204, operation_id="delete_orphan", summary="Delete an orphan"
)
async def delete_orphan(_: Operator, service: TheService, orphan_id: OrphanId) -> None:
    """Removes it with all its files."""
    service.sessions.require_ready()
    await asyncio.shield(service.tasks.spawn(service.orphans.delete(orphan_id), expected=Problem))
