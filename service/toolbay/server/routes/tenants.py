"""Routes with which the operator manages tenants."""

import asyncio
from typing import Annotated

from fastapi import Path

from toolbay.backends.base import Capability
from toolbay.core.cluster import ACCESS, ADMISSION
from toolbay.core.errors import Code, Problem
from toolbay.schemas.access import DEFAULT_TENANT, Tenant, TenantPage, TenantRequest, TenantUpdate
from toolbay.schemas.events import Actor, EventType
from toolbay.schemas.settings.tools import require_tools
from toolbay.server.dependencies import Operator, TheService
from toolbay.server.routing import DEFAULT_LIMIT, Cursor, Limit, new_router, page_of
from toolbay.server.service import Service

router = new_router("tenants")

Name = Annotated[str, Path(description="The tenant's name.", max_length=63)]


@router.post("/tenants", status_code=201, operation_id="create_tenant", summary="Create a tenant")
async def create_tenant(_: Operator, service: TheService, request: TenantRequest) -> Tenant:
    """At first a tenant may use only the default image, not as root, with no network."""
    if Capability.LIMITS not in service.backend.capabilities:
        raise Problem(
            Code.UNSUPPORTED,
            f"The {service.backend.name} back end enforces no limits, so it serves one tenant.",
        )
    named = request.policy.tools if request.policy else None
    require_tools(named, "body.policy.tools", service.settings.custom_tools, request.name)
    async with service.cluster.lock(ACCESS):
        return (await service.tenants.create(request)).view()


@router.get("/tenants", operation_id="list_tenants", summary="List tenants")
async def list_tenants(
    _: Operator, service: TheService, cursor: Cursor = None, limit: Limit = DEFAULT_LIMIT
) -> TenantPage:
    """Lists every tenant, by name."""
    page, next_cursor = page_of(service.tenants.all(), lambda tenant: tenant.name, cursor, limit)
    return TenantPage(items=[tenant.view() for tenant in page], next_cursor=next_cursor)


@router.get("/tenants/{name}", operation_id="get_tenant", summary="Get a tenant")
async def get_tenant(_: Operator, service: TheService, name: Name) -> Tenant:
    """Returns its quota and its policy."""
    return service.tenants[name].view()


@router.patch("/tenants/{name}", operation_id="update_tenant", summary="Change a tenant")
async def update_tenant(caller: Operator, service: TheService, name: Name, update: TenantUpdate) -> Tenant:
    """A new policy or session budget holds from each session's next call."""
    service.tenants.find(caller, name)
    service.sessions.require_ready()
    named = update.policy.tools if update.policy else None
    require_tools(named, "body.policy.tools", service.settings.custom_tools, name)
    updating = _update(service, name, update, Actor.of(caller))
    return await asyncio.shield(service.tasks.spawn(updating, expected=Problem))


async def _update(service: Service, name: str, update: TenantUpdate, actor: Actor) -> Tenant:
    """Update a tenant. Shielded from a hang-up, or a policy could be stored and not take effect."""
    async with service.cluster.lock(ACCESS):
        await service.tenants.update(tenant := service.tenants[name], update)
    for session in service.sessions.owned(name):
        session.apply_policy()
        if update.policy is not None and session.journal.has_begun:
            session.journal.append(EventType.SESSION_UPDATED, {"tenant_policy": update.policy}, actor=actor)
    return tenant.view()


@router.delete("/tenants/{name}", status_code=204, operation_id="delete_tenant", summary="Delete a tenant")
async def delete_tenant(_: Operator, service: TheService, name: Name) -> None:
    """Revokes its keys and deletes its journals and snapshots. A tenant that still has sessions is a 409."""
    await asyncio.shield(service.tasks.spawn(_delete(service, name), expected=Problem))


async def _delete(service: Service, name: str) -> None:
    async with service.cluster.lock(ACCESS), service.cluster.lock(ADMISSION):
        await _delete_unused(service, name)


async def _delete_unused(service: Service, name: str) -> None:
    tenant = service.tenants[name]
    if name == DEFAULT_TENANT:
        raise Problem(Code.PROTECTED, f"The first key belongs to the tenant {DEFAULT_TENANT}.")
    if count := len(service.sessions.records(name)):
        raise Problem(Code.TENANT_IN_USE, f"{name} still has {count} sessions. Delete them first.")
    async with service.tenants.removing(tenant):
        await service.keys.revoke_all(lambda key: key.tenant == name)
        await service.egress.credentials.forget_tenant(name)
        await service.sessions.forget_tenant(tenant)
