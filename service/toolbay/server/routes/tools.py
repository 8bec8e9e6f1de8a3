"""A typed route for each tool, derived from its definition, and one for several calls at once."""

from typing import Annotated, Any

from fastapi import Body, Depends, Response
from fastapi.responses import StreamingResponse

from toolbay.calls.batches import BatchRequest, BatchResult, as_json, run_batch
from toolbay.calls.runner import CallRunner
from toolbay.core.pacing import SLICE, paced, slices
from toolbay.core.rights import Right
from toolbay.schemas.built_in import BUILT_IN
from toolbay.schemas.results import result_model
from toolbay.server.dependencies import IdempotencyKey, InSession
from toolbay.server.routing import MIB, body_limit, session_router
from toolbay_agent.definition import Tool

MAX_CALL_BYTES = 32 * MIB

router = session_router("tools")


def _add_route(tool: Tool[Any, Any]) -> None:
    @body_limit(MAX_CALL_BYTES)
    async def call(calls: CallRunner, arguments: Any, key: IdempotencyKey = None) -> Response:
        result = await calls.tool(tool, arguments, key)
        return Response(result.model_dump_json(), media_type="application/json")

    example: Any = {"typical": {"summary": tool.summary, "value": tool.example}}
    call.__annotations__ |= {
        "calls": Annotated[CallRunner, Depends(InSession(Right(tool.risk), tokens=True, tool=tool))],
        "arguments": Annotated[tool.arguments, Body(openapi_examples=example)],
    }
    router.add_api_route(
        f"/tools/{tool.name}",
        call,
        methods=["POST"],
        operation_id=tool.name,
        summary=tool.summary,
        description=tool.description,
        response_model=result_model(tool),
        response_description="The call ran. `ok` says how it went.",
    )


for _tool in BUILT_IN.values():
    _add_route(_tool)


@router.post("/batch", operation_id="batch", summary="Make several calls", response_model=BatchResult)
@body_limit(MAX_CALL_BYTES)
async def batch(
    calls: Annotated[CallRunner, Depends(InSession(Right.READ, tokens=True))],
    request: BatchRequest,
    key: IdempotencyKey = None,
) -> Response:
    """Each call is judged, counted and journalled as if it had come alone, and has its own result."""
    calls.session.require_usable()
    calls.session.tenant.throttle.owe(len(request.calls) - 1)
    pieces = list(as_json(await run_batch(calls, request, key)))
    if (size := sum(map(len, pieces))) <= SLICE:
        return Response(b"".join(pieces), media_type="application/json")
    sliced = paced(part for piece in pieces for part in slices(piece))
    return StreamingResponse(sliced, headers={"Content-Length": str(size)}, media_type="application/json")
