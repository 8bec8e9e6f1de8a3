"""Runs a model's call. Its mistakes are results, since it is the model that has to mend them."""

from dataclasses import dataclass
from typing import Any

from toolbay.access.rate_limit import Throttle
from toolbay.calls.dialects import commands, paging
from toolbay.calls.dialects.coercion import Mistake, as_object, forgiven, parsed_if_long
from toolbay.calls.dialects.mapping import Action, DialectTool
from toolbay.calls.dialects.models import Dialect
from toolbay.calls.dialects.registry import named
from toolbay.calls.dialects.rewrite import DialectRewriter
from toolbay.calls.dialects.tables import openai
from toolbay.calls.runner import CallRunner, not_run, unknown_tool
from toolbay.core.errors import Problem
from toolbay.core.json_writing import is_small
from toolbay.schemas.results import CallWarning, ToolResult
from toolbay.schemas.tools import parse_arguments
from toolbay_agent.errors import ErrorCode
from toolbay_agent.text.budget import with_notices


@dataclass(frozen=True)
class Answer:
    result: ToolResult
    tool: DialectTool | None = None
    action: Action | None = None


async def answer(
    calls: CallRunner, dialect: Dialect, name: str, arguments: Any, key: str | None = None
) -> Answer:
    """Raises a Problem where the route of the tool behind the call would."""
    catalog = calls.catalog
    voice = DialectRewriter(dialect, lambda: catalog.usable_in(calls.caller, calls.session))
    if (tool := named(dialect, name, catalog.of(calls.session.tenant.name))) is None:
        return Answer(unknown_tool(name, (tool.name for tool in voice.tools)))
    asked = None
    try:
        asked, given = tool.choose(await _as_object(tool, arguments, calls.session.tenant.throttle))
        await calls.permit(asked.tool)
        if is_small(given):
            action, translated, strays = _translated(tool, asked, given)
        else:
            # This is Python throughout, so a thread leaves the event loop its turns.
            action, translated, strays = await calls.session.tenant.throttle.on_thread(
                _translated, tool, asked, given
            )
        if tool is openai.SHELL:
            _parsed(action, commands.first(translated))
            return Answer(await commands.run(calls, voice, action, translated, key), tool, action)
        result = await calls.tool(action.tool, _parsed(action, translated), key)
    except Mistake as mistake:
        said = f"Nothing was run, because of the arguments: {mistake}. {tool.usage(asked)}"
        return Answer(not_run(ErrorCode.INVALID_ARGUMENT, said), tool, asked)
    instead = action.for_directory
    if instead and (listing := await _as_a_directory(calls, instead, translated["path"], result, key)):
        action, result = instead, listing
    return Answer(_warned_of(strays, voice.reworded(result, action)), tool, action)


async def _as_object(tool: DialectTool, arguments: Any, throttle: Throttle) -> dict[str, Any]:
    """A caller may pass the API's whole item."""
    hold = throttle.buffers().hold
    given = as_object(await parsed_if_long(arguments, hold))
    if tool.envelope and tool.envelope[1] in given:
        return as_object(await parsed_if_long(given[tool.envelope[1]], hold))
    return given


def _translated(
    tool: DialectTool, asked: Action, given: dict[str, Any]
) -> tuple[Action, dict[str, Any], list[str]]:
    """The action that will run, its arguments, and the names of those that belong to another."""
    given = forgiven(given, asked.schema)
    strays = tool.strays(asked, given)
    action = paging.redirected(asked, given)
    return action, action.translate(given), strays


def _parsed(action: Action, translated: dict[str, Any]) -> Any:
    try:
        return parse_arguments(action.tool, translated)
    except Problem as problem:
        if problem.code != "invalid_request":
            raise
        faults = [(place.partition("."), message) for place, message in problem.fields.items()]
        said = "; ".join(
            f"{action.names.get(name, name)}{dot}{rest}: {message}" for (name, dot, rest), message in faults
        )
        raise Mistake(said or problem.detail.removesuffix(".")) from None


async def _as_a_directory(
    calls: CallRunner, action: Action, path: str, refusal: ToolResult, key: str | None
) -> ToolResult | None:
    """A call of its own, so that the policy judges the listing as a listing."""
    if refusal.error is None or refusal.error.code != ErrorCode.NOT_A_FILE:
        return None
    if action.tool not in calls.catalog.usable_in(calls.caller, calls.session):
        said = f"{path} is not a regular file, and this session may not list directories."
        return refusal.model_copy(
            update={"output": said, "error": refusal.error.model_copy(update={"message": said})}
        )
    arguments = _parsed(action, action.translate({"path": path}))
    listing = await calls.tool(action.tool, arguments, key and f"{key}\ndirectory")
    return None if listing.error and listing.error.code == ErrorCode.NOT_A_DIRECTORY else listing


def _warned_of(strays: list[str], result: ToolResult) -> ToolResult:
    if not strays:
        return result
    said = f"Ignored, since they belong to another action: {', '.join(strays)}."
    warnings = [*result.warnings, CallWarning(code="ignored_arguments", message=said)]
    return result.model_copy(update={"output": with_notices(result.output, said), "warnings": warnings})
