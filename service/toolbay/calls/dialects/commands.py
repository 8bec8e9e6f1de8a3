"""OpenAI's shell call, which is a batch of `bash` calls with one result."""

import functools
from typing import Any

from toolbay.calls.batches import BatchCall, BatchRequest, run_batch
from toolbay.calls.dialects.mapping import Action
from toolbay.calls.dialects.rewrite import DialectRewriter, split_notices
from toolbay.calls.runner import CallRunner
from toolbay.core.pacing import paced
from toolbay.schemas.results import ToolResult
from toolbay_agent.models.checkpoints import ChangeCounts, Changes
from toolbay_agent.text.budget import with_notices

_NOT_RUN = 126
_BY_SIGNAL = 128
_SHOWN_COMMAND_CHARS = 200


def first(arguments: dict[str, Any]) -> dict[str, Any]:
    """Build the arguments of the first `bash` call."""
    return {"command": arguments["commands"][0], "timeout_ms": arguments.get("timeout_ms")}


async def run(
    calls: CallRunner, rewriter: DialectRewriter, action: Action, arguments: dict[str, Any], key: str | None
) -> ToolResult:
    """Run the commands. `data` has the `output` and `max_output_length` of a `shell_call_output`."""
    commands, cap = arguments["commands"], arguments.get("max_output_length")
    each = [BatchCall(tool="bash", arguments=first(arguments) | {"command": command}) for command in commands]
    calls.session.require_usable()
    calls.session.tenant.throttle.charge(len(each) - 1)
    batch = await run_batch(calls, BatchRequest(calls=each), key)
    results = [
        _truncate(rewriter.rewrite(ToolResult.model_validate_json(text), action), cap)
        async for text in paced(batch)
    ]
    error = next((result.error for result in results if result.error), None)
    changes = [result.changes for result in results if result.changes]
    shown = (calls.session.masker.shortened(command, _SHOWN_COMMAND_CHARS) for command in commands)
    return ToolResult(
        ok=error is None,
        output=results[0].output if len(results) == 1 else "\n".join(map(_transcript, shown, results)),
        error=error,
        warnings=[warning for result in results for warning in result.warnings],
        truncated=any(result.truncated for result in results),
        untrusted=any(result.untrusted for result in results),
        data={"output": list(map(shell_output, results)), "max_output_length": cap},
        changes=functools.reduce(_merge_changes, changes) if changes else None,
        call_id=results[0].call_id,
        duration_ms=round(sum(result.duration_ms for result in results), 3),
    )


def shell_output(result: ToolResult) -> dict[str, Any]:
    """Build one command's part of a `shell_call_output`. Its two streams come mixed, as `stdout`."""
    data = result.model_dump(mode="json", include={"data"})["data"]
    if data is None:
        return {"stdout": "", "stderr": result.output, "outcome": {"type": "exit", "exit_code": _NOT_RUN}}
    code = _BY_SIGNAL + (data["signal"] or 0) if data["exit_code"] is None else data["exit_code"]
    outcome = {"type": "timeout"} if data["timed_out"] else {"type": "exit", "exit_code": code}
    return {"stdout": result.output, "stderr": "", "outcome": outcome}


def _truncate(result: ToolResult, cap: int | None) -> ToolResult:
    """Truncate a command's output to its end. The notices stay whole, and don't count toward the limit."""
    text, notices = split_notices(result.output)
    if not cap or len(text) <= cap or result.data is None:
        return result
    output = with_notices(text[-cap:], *notices, f"Cut to the last {cap} characters by max_output_length.")
    return result.model_copy(update={"output": output, "truncated": True})


def _merge_changes(one: Changes, then: Changes) -> Changes:
    """Merge the changes of two commands. Where a list was truncated, a path may be counted twice."""
    was_there = {*one.changed, *one.removed} | {*then.changed, *then.removed} - {*one.added}
    is_there = {*then.added, *then.changed} | {*one.added, *one.changed} - {*then.removed}
    lists = {"added": is_there - was_there, "changed": is_there & was_there, "removed": was_there - is_there}
    counts = {
        kind: len(paths) + sum(getattr(it.counts, kind) - len(getattr(it, kind)) for it in (one, then))
        for kind, paths in lists.items()
    }
    return Changes(
        checkpoint=then.checkpoint,
        before=one.before,
        added=sorted(lists["added"]),
        changed=sorted(lists["changed"]),
        removed=sorted(lists["removed"]),
        counts=ChangeCounts(**counts),
        overlapped=one.overlapped or then.overlapped,
    )


def _transcript(command: str, result: ToolResult) -> str:
    return f"$ {command}\n{result.output}".removesuffix("\n")
