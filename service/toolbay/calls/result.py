"""What an automatic checkpoint adds to a call's result."""

from dataclasses import replace
from typing import Any

from toolbay.backends.agent.replies import Reply
from toolbay.calls.call import Call
from toolbay.policy.masking import masked_json
from toolbay_agent.checkpoints.models import Changes
from toolbay_agent.checkpoints.report import in_words
from toolbay_agent.definition import Tool
from toolbay_agent.text.budget import with_notices


def add_changes(fields: dict[str, Any], call: Call, reply: Reply[Any]) -> None:
    """`fields` are those of the call's ToolResult. A call that failed may still have changed files."""
    masker = call.session.masker
    if reply.checkpoint_fault:
        cause = masker.text(reply.checkpoint_fault)
        call.warn("checkpoint_failed", f"This call has no checkpoint, so its changes are not listed. {cause}")
        fields["untrusted"] = True
    if changes := reply.changes:
        is_tool = isinstance(call.definition, Tool)
        if is_tool and masker:
            lists = {
                name: masked_json(getattr(changes, name), masker) for name in ("added", "changed", "removed")
            }
            changes = replace(changes, **lists)
        if is_tool and call.name != "undo":
            fields["output"] = with_notices(fields["output"], _notice(changes))
        fields |= {"changes": changes, "untrusted": True}


def _notice(changes: Changes) -> str:
    others = " Something else was running, and may have done part of that." * changes.overlapped
    return f"Checkpoint {changes.checkpoint}, after {changes.before}: {in_words(changes)}.{others}"
