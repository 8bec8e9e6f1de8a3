"""The route by which a key learns what it is."""

from typing import Annotated

from fastapi import Depends

from toolbay.core.rights import Caller, Right
from toolbay.schemas.access import Key
from toolbay.server.dependencies import Needs, TheService
from toolbay.server.routing import new_router

router = new_router("keys")


class OwnKey(Key):
    operator: bool
    """Whether it is the operator's, which also manages tenants."""


@router.get("/me", operation_id="whoami", summary="Describe the calling key")
async def whoami(
    caller: Annotated[Caller, Depends(Needs(Right.READ, tokens=True))], service: TheService
) -> OwnKey:
    """Any key or session token may ask for its own tenant, role and rights."""
    return OwnKey(**dict(service.keys.find(caller, caller.key_id)), operator=caller.is_operator)
