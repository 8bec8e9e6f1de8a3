"""The `undo` tool."""

import os
from dataclasses import dataclass, field

from toolbay_agent.call import Call
from toolbay_agent.checkpoints.going_back import last_change, restore
from toolbay_agent.checkpoints.keeper import Keeper
from toolbay_agent.checkpoints.models import REFERENCE, Changes
from toolbay_agent.checkpoints.reporting import in_words, policy_of
from toolbay_agent.definition import Arguments, Data, Outcome, Risk, Tool
from toolbay_agent.errors import ErrorCode, ToolError
from toolbay_agent.policy import MAX_TIMEOUT_MS
from toolbay_agent.rules.access import Access
from toolbay_agent.search.report import some_of
from toolbay_agent.text.budget import keep_head, with_notices
from toolbay_agent.text.numbering import counted


@dataclass(frozen=True, kw_only=True)
class UndoArguments(Arguments):
    checkpoint: str | None = field(default=None, metadata=REFERENCE)
    """The checkpoint to go back to: its id, such as `cp_3`, or its label. By default, the last one that the
    workspace differs from."""


@dataclass(frozen=True, kw_only=True)
class UndoData(Data):
    checkpoint: str
    """The checkpoint that the workspace went back to."""
    changes: Changes
    """What that did. Going to `changes.before` takes it back."""
    denied: int
    """Paths that stay as they are, because the path policy denies them."""


def _run(arguments: UndoArguments, call: Call) -> Outcome[UndoData]:
    cwd = call.session.cwd
    with call.session.part(Keeper).using(call.check) as keeper:
        allows = policy_of(call.paths(), keeper.workspace)
        if arguments.checkpoint:
            done = restore(keeper, call, keeper.history.find(arguments.checkpoint), allows=allows)
        elif found := last_change(keeper, call):
            done = restore(keeper, call, found[1], allows=allows, place=found[0])
        elif latest := keeper.history.latest():
            message = f"There is nothing to undo: the workspace is as in {latest.id}, with no step before."
            raise ToolError(ErrorCode.UNCHANGED, message)
        else:
            raise ToolError(ErrorCode.NOT_FOUND, "There is nothing to undo: this session has no checkpoint.")
    changes = done.changes
    words = in_words(changes)
    lack = [path for path in done.not_held if allows(os.fsencode(path))]
    text = (
        f"Went back to {done.target}: {words}." if words else f"Went back to {done.target}. No file changed."
    )
    output = with_notices(
        shown := keep_head(text, call.session.policy),
        f'To take this back, call undo with checkpoint="{changes.before}".' if words else None,
        f"The path policy denies {counted(done.denied, 'path')}, left as found." if done.denied else None,
        f"Too large or unreadable, so not taken back: {some_of(lack, len(lack))}." if lack else None,
        f"The working directory is gone, and is now {call.session.cwd}." if call.session.cwd != cwd else None,
    )
    return Outcome(
        output, UndoData(checkpoint=done.target, changes=changes, denied=done.denied), shown != text
    )


TOOL = Tool(
    name="undo",
    summary="Undo changes to the workspace",
    description=(
        "Take back the last change to the workspace's files, whether a tool or a shell command made it, or "
        "go back to a named checkpoint. Repeat it to go further back. If your calls' results name no "
        "checkpoint, one step is all that was done since the last one was taken: `diff` shows how much. "
        "What it replaces is saved first, so it can be taken back too. Files that git ignores, "
        ".git itself, running processes and all outside the workspace stay as they are."
    ),
    risk=Risk.WRITE,
    arguments=UndoArguments,
    data=UndoData,
    example={"checkpoint": "cp_1"},
    run=_run,
    walk=Access.REMOVE,
    time_limit_ms=lambda arguments, limits: MAX_TIMEOUT_MS,
)
