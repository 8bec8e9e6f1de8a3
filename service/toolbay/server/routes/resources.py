"""What a session uses of its limits."""

from datetime import datetime
from typing import Annotated

from fastapi import Depends, Query

from toolbay.calls.runner import CallRunner
from toolbay.core.rights import Right
from toolbay.core.types import Output
from toolbay.schemas.sessions import Limits, SessionState
from toolbay.server.dependencies import InSession, TheService
from toolbay.server.routing import session_router
from toolbay.sessions.disk import ask_if_running
from toolbay_agent.raw.control import NoArguments
from toolbay_agent.raw.resources import MEASURE, ProcessUse

router = session_router("sessions")


class Resources(Output):
    """A figure is null if it is not known, as those of processes are while the session is stopped."""

    state: SessionState
    """The session's state."""
    cpu_ms: int | None
    """CPU time used since the sandbox last started."""
    memory_bytes: int | None
    """Memory in use, without cached files that the kernel can drop."""
    pids: int | None
    """Processes and threads, of which a few are the agent's."""
    disk_bytes: int | None
    """What its files take beyond the image."""
    disk_measured_at: datetime | None
    """When the measuring of `disk_bytes` began."""
    limits: Limits | None
    """Null on a back end that enforces none."""


@router.get("/resources", operation_id="get_resources", summary="Get a session's use of resources")
async def get_resources(
    calls: Annotated[CallRunner, Depends(InSession(Right.READ, tokens=True))],
    service: TheService,
    measure_disk: Annotated[
        bool, Query(description="If false, `disk_bytes` is the last measurement, and the answer is quick.")
    ] = True,
) -> Resources:
    """Looking is not activity, and wakes nothing. It takes up to 15 s if the files must be measured anew."""
    session = calls.session
    disk = await service.disk.usage_of(session, refresh=measure_disk)
    use = await ask_if_running(session, MEASURE, NoArguments()) or ProcessUse()
    return Resources(
        state=session.record.state,
        **vars(use),
        disk_bytes=disk.size_bytes if disk else None,
        disk_measured_at=disk.measured_at if disk else None,
        limits=service.sessions.view(session).limits,
    )
