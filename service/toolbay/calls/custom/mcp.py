"""The `mcp` executor: one `tools/call` over streamable HTTP, in an MCP session of its own."""

from typing import Any

import httpx2
import pydantic_core
from mcp import Client, MCPError, types
from mcp.client.streamable_http import streamable_http_client

from toolbay._version import __version__
from toolbay.calls.custom.remote import Traffic, innermost
from toolbay_agent.definition import Outcome
from toolbay_agent.errors import ErrorCode, ToolError
from toolbay_agent.raw.custom import CustomData


async def call_tool(
    url: str, name: str, http: httpx2.AsyncClient, traffic: Traffic, arguments: dict[str, Any]
) -> Outcome[CustomData]:
    client = Client(
        streamable_http_client(url, http_client=http, max_sse_event_size=None),
        client_info=types.Implementation(name="toolbay", version=__version__),
        validate_tool_results=False,
        cache=None,
    )
    try:
        async with client:
            result = await client.call_tool(name, arguments)
    except* MCPError as errors:
        raise _refusal(errors, traffic.status) from None
    value = result.structured_content
    output = "\n".join(map(_text_of, result.content))
    if not output and value is not None:
        output = pydantic_core.to_json(value).decode()
    if result.is_error:
        error = ToolError(ErrorCode.TOOL_FAILED, output or "The tool failed, and did not say why.")
        return Outcome(error.message, CustomData(value=value), error=error)
    return Outcome(output or "[The tool succeeded, with no output.]", CustomData(value=value))


def _refusal(error: BaseException, status: int | None) -> ToolError:
    error = innermost(error)
    assert isinstance(error, MCPError)
    if status is not None and httpx2.codes.is_redirect(status):
        # The SDK's message names where it leads.
        return ToolError(ErrorCode.TOOL_FAILED, f"The tool's server answered with status {status}.")
    with_status = (
        f" with status {status}" if status is not None and status >= httpx2.codes.BAD_REQUEST else ""
    )
    return ToolError(ErrorCode.TOOL_FAILED, f"The tool's server failed{with_status}: {error.error.message}")


def _text_of(block: types.ContentBlock) -> str:
    if isinstance(block, types.TextContent):
        return block.text
    if isinstance(block, types.ResourceLink):
        return f"[Resource: {block.uri}]"
    if isinstance(block, types.EmbeddedResource):
        if isinstance(block.resource, types.TextResourceContents):
            return block.resource.text
        return f"[The binary resource {block.resource.uri} was left out.]"
    return f"[Content of the type {block.mime_type} was left out.]"
