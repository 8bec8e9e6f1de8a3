"""Probes. They need no key."""

from fastapi import APIRouter

from toolbay._version import __version__
from toolbay.backends.problems import backend_problems
from toolbay.core.types import Output
from toolbay.server.dependencies import TheService
from toolbay.server.errors import problems
from toolbay.server.routing import PlainRoute

router = APIRouter(tags=["health"], route_class=PlainRoute)


class Health(Output):
    status: str = "ok"
    """Always `ok`."""


class Readiness(Output):
    instance: str
    """The value of the `toolbay.instance` label on this server's containers."""
    backend: str
    """Where sandboxes run: `docker`, `kubernetes` or `local`."""
    capabilities: list[str]
    """What the back end can do, such as `images` and `limits`."""
    version: str
    """Toolbay's version."""


@router.get("/healthz", operation_id="health", summary="Check that the server is up")
async def health() -> Health:
    """Answers as soon as the server listens, whatever the state of its back end."""
    return Health()


@router.get(
    "/readyz", operation_id="ready", summary="Check that a session can be created", responses=problems(503)
)
async def ready(service: TheService) -> Readiness:
    """Answers 503 while the default image is being built, the back end is away or the store is full."""
    service.sessions.require_ready()
    await service.journal_quota.database.check()
    with backend_problems():
        await service.backend.check()
    return Readiness(
        instance=service.instance,
        backend=service.backend.name,
        capabilities=sorted(service.backend.capabilities),
        version=__version__,
    )
