"""Routes for API keys and session tokens."""

from typing import Annotated

from fastapi import Depends, Path, Query

from toolbay.calls.runner import CallRunner
from toolbay.core.cluster import ACCESS
from toolbay.core.rights import Caller, Right
from toolbay.schemas.access import Key, KeyPage, KeyRequest, NewKey, TenantName, TokenRequest
from toolbay.schemas.events import Actor, EventType
from toolbay.schemas.settings.tools import require_tools
from toolbay.server.dependencies import InSession, Needs, TheService
from toolbay.server.routing import DEFAULT_LIMIT, Cursor, Limit, new_router, page_of

router = new_router("keys")

Manager = Annotated[Caller, Depends(Needs(Right.MANAGE))]
SessionReader = Annotated[CallRunner, Depends(InSession(Right.READ))]
KeyId = Annotated[str, Path(description="The key's id.", max_length=64)]
TokenId = Annotated[str, Path(description="The token's id.", max_length=64)]


class OwnKey(Key):
    operator: bool
    """Whether it is the operator's, which also manages tenants."""


@router.get("/me", operation_id="whoami", summary="Describe the calling key")
async def whoami(
    caller: Annotated[Caller, Depends(Needs(Right.READ, tokens=True))], service: TheService
) -> OwnKey:
    """Any key or session token may ask for its own tenant, role and rights."""
    return OwnKey(**dict(service.keys.find(caller, caller.key_id)), operator=caller.is_operator)


@router.post("/keys", status_code=201, operation_id="create_key", summary="Make an API key")
async def create_key(caller: Manager, service: TheService, request: KeyRequest) -> NewKey:
    """The secret is in this answer and nowhere else. A key can't make one with rights that it lacks."""
    async with service.cluster.lock(ACCESS):
        return await service.keys.create(caller, service.tenants.find(caller, request.tenant).name, request)


@router.get("/keys", operation_id="list_keys", summary="List keys")
async def list_keys(
    caller: Manager,
    service: TheService,
    tenant: Annotated[TenantName | None, Query(description="Only this tenant's.")] = None,
    cursor: Cursor = None,
    limit: Limit = DEFAULT_LIMIT,
) -> KeyPage:
    """Lists the tenant's keys and session tokens; for the operator, those of every tenant."""
    service.tenants.find(caller, tenant)
    keys = (key for key in service.keys.visible_to(caller) if tenant in (None, key.tenant))
    page, next_cursor = page_of(keys, lambda key: key.id, cursor, limit)
    return KeyPage(items=page, next_cursor=next_cursor)


@router.get("/keys/{key_id}", operation_id="get_key", summary="Get a key")
async def get_key(caller: Manager, service: TheService, key_id: KeyId) -> Key:
    """Returns everything but its secret."""
    return service.keys.find(caller, key_id)


@router.delete("/keys/{key_id}", status_code=204, operation_id="revoke_key", summary="Revoke a key")
async def revoke_key(caller: Manager, service: TheService, key_id: KeyId) -> None:
    """Also revokes the session tokens that it made, and ends the requests and streams of all of them."""
    async with service.cluster.lock(ACCESS):
        await service.keys.revoke(service.keys.find(caller, key_id).id)


@router.post(
    "/sessions/{session_id}/tokens",
    status_code=201,
    operation_id="create_token",
    summary="Make a session token",
)
async def create_token(calls: SessionReader, service: TheService, request: TokenRequest) -> NewKey:
    """A short-lived key that makes calls in this session, at most those that the calling key may, and can
    do nothing else."""
    calls.session.require_usable()
    require_tools(request.tools, "body.tools", service.settings.custom_tools, calls.caller.tenant)
    async with service.cluster.lock(ACCESS):
        token = await service.keys.create_token(calls.caller, calls.session.id, request)
    described = token.model_dump(include={"id", "name", "rights", "tools", "budget", "expires_at"})
    await calls.session.journal.append(EventType.TOKEN_CREATED, described, actor=Actor.of(calls.caller))
    return token


@router.get("/sessions/{session_id}/tokens", operation_id="list_tokens", summary="List session tokens")
async def list_tokens(
    calls: SessionReader, service: TheService, cursor: Cursor = None, limit: Limit = DEFAULT_LIMIT
) -> KeyPage:
    """Lists the session's tokens that have not expired or been revoked, without their secrets."""
    page, next_cursor = page_of(service.keys.tokens_of(calls.session.id), lambda key: key.id, cursor, limit)
    return KeyPage(items=page, next_cursor=next_cursor)


@router.delete(
    "/sessions/{session_id}/tokens/{token_id}",
    status_code=204,
    operation_id="revoke_token",
    summary="Revoke a session token",
)
async def revoke_token(calls: SessionReader, service: TheService, token_id: TokenId) -> None:
    """Also ends its requests and streams. A token that another key made takes the `write` right."""
    token = service.keys.find(calls.caller, token_id, calls.session.id)
    if token.made_by != calls.caller.key_id:
        await calls.permit(Right.WRITE)
    await service.keys.revoke(token.id)
    await calls.session.journal.append(
        EventType.TOKEN_REVOKED, {"id": token_id}, actor=Actor.of(calls.caller)
    )
