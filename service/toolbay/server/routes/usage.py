"""What tenants and the host use."""

from typing import Annotated

from fastapi import Query, Response
from fastapi.responses import PlainTextResponse
from prometheus_client import CONTENT_TYPE_LATEST

from toolbay.core.types import Output
from toolbay.policy.budgets import Budget
from toolbay.schemas.access import Quota, TenantName
from toolbay.schemas.sessions import SessionUse
from toolbay.schemas.settings.sessions import Capacity
from toolbay.server.dependencies import Operator, Reader, TheService
from toolbay.server.routing import new_router
from toolbay.sessions.admission import Holdings

router = new_router("usage", prefix="")


class SessionSpending(Output):
    id: str
    """The session."""
    budget: Budget
    """What it may use."""
    used: SessionUse
    """What it has used."""


class HostUsage(Output):
    capacity: Capacity
    """The most that runs at once."""
    used: Holdings
    """What all tenants take up."""


class Usage(Output):
    tenant: str
    """Whose usage this is."""
    quota: Quota
    """What the tenant may use."""
    used: Holdings
    """What its sessions take up."""
    journal_bytes: int
    """What its journals take, with the results that are kept for idempotency keys."""
    sessions: list[SessionSpending]
    """Each of its sessions, oldest first."""
    host: HostUsage | None
    """For the operator only."""


@router.get("/v1/usage", operation_id="get_usage", summary="Get quotas, budgets and their use")
async def get_usage(
    caller: Reader,
    service: TheService,
    tenant: Annotated[TenantName | None, Query(description="For the operator: another tenant.")] = None,
) -> Usage:
    """Reports on the key's own tenant."""
    found, admission = service.tenants.find(caller, tenant), service.admission
    views = await service.sessions.views(service.sessions.records(found.name))
    return Usage(
        tenant=found.name,
        quota=found.record.quota,
        used=admission.usage(found.name),
        journal_bytes=await service.journal_quota.count(found),
        sessions=[SessionSpending(id=view.id, budget=view.budget, used=view.used) for view in views],
        host=HostUsage(capacity=admission.capacity, used=admission.usage()) if caller.is_operator else None,
    )


@router.get("/metrics", operation_id="get_metrics", summary="Get metrics", response_class=PlainTextResponse)
async def get_metrics(_: Operator, service: TheService) -> Response:
    """In Prometheus's text format, for the operator."""
    return Response(service.metrics.render(), media_type=CONTENT_TYPE_LATEST)
