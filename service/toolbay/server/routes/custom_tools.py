"""The route of the operator's own tools, which the OpenAPI document can't know one by one."""

from typing import Annotated, Any

from fastapi import Body, Depends, Path, Response
from pydantic import Field

from toolbay.calls.runner import CallRunner
from toolbay.core.errors import Code, Problem
from toolbay.core.rights import Right
from toolbay.schemas.results import ToolResult
from toolbay.schemas.tools import parse_arguments
from toolbay.server.dependencies import IdempotencyKey, InSession
from toolbay.server.routing import session_router
from toolbay_agent.raw.custom import CustomData

router = session_router("tools")


class CustomResult(ToolResult):
    """A call of a custom tool that ran, however it went."""

    data: CustomData | None = Field(description="The result for programs. Null for most failures.")


@router.post(
    "/tools/{tool_name}",
    operation_id="call_custom_tool",
    summary="Call a custom tool",
    response_model=CustomResult,
    response_description="The call ran. `ok` says how it went.",
)
async def call_custom_tool(
    calls: Annotated[CallRunner, Depends(InSession(Right.READ, tokens=True))],
    tool_name: Annotated[str, Path(description="The name that the operator gave it.", max_length=64)],
    arguments: Annotated[dict[str, Any], Body(title="CustomArguments")],
    key: IdempotencyKey = None,
) -> Response:
    """Calls a tool of the server's configuration, with the arguments that its schema in `GET /v1/tools` asks
    for. It takes the right that the operator has set for it."""
    catalog, tenant = calls.pipeline.catalog, calls.session.tenant
    if (tool := catalog.of(tenant.name).get(tool_name)) is None:
        names = ", ".join(tool.name for tool in catalog.usable_in(calls.caller, calls.session))
        raise Problem(Code.TOOL_NOT_FOUND, f"There is no tool {tool_name}. The tools are {names or 'none'}.")
    await calls.permit(tool)
    result = await calls.tool(tool, parse_arguments(tool, arguments), key)
    return Response(result.model_dump_json(), media_type="application/json")
