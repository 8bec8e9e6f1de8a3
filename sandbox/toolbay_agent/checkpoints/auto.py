"""With `checkpoints: "auto"`: looks at the workspace before and after each call that could change it.

Calls still run side by side, and a scan can't tell who wrote a file. A call that names its paths is given
only those when others were at work, and they are not given its changes. Whatever else changed while a call
ran is listed for it, with `overlapped` set.
"""

import contextlib
import math
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from toolbay_agent import wire
from toolbay_agent.call import Call
from toolbay_agent.checkpoints.history import Saved
from toolbay_agent.checkpoints.manager import CheckpointManager, Explained, Sight
from toolbay_agent.checkpoints.report import policy_of, real_of, report, rules_of
from toolbay_agent.checkpoints.state_diff import Differences, differences
from toolbay_agent.checkpoints.targets import Targets, named_paths, targets_of
from toolbay_agent.checkpoints.tree_diff import Change
from toolbay_agent.checkpoints.trees import Entry
from toolbay_agent.definition import AnyDefinition, InputKind, Risk, Tool, Writes
from toolbay_agent.errors import ErrorCode, ToolError
from toolbay_agent.models.checkpoints import AUTO_SCAN_S, Changes
from toolbay_agent.processes.jobs import Jobs
from toolbay_agent.realpath import is_under
from toolbay_agent.rules.access import Access
from toolbay_agent.session import Session

_AFTER_CANCEL_S = 1.0
_REST_PER_FAILURE = 10
"""After a scan has found no room, none is tried for this many times as long as it took."""
_WORTH_A_RETRY = 0.01
"""Unless the workspace has shrunk, or the room has grown, by this share of its size."""


def with_checkpoints(
    definition: AnyDefinition, arguments: dict[str, Any], call: Call, answer: Callable[[], bytes]
) -> bytes:
    """Add the call's changes to what `answer` gives. The call runs, and is answered, whatever fails here."""
    if definition.risk is Risk.READ or definition.writes is Writes.NOTHING:
        return answer()
    if definition.writes is Writes.CHECKPOINT:
        result = answer()
        return _with(result, changes=(wire.load(result)["data"] or {}).get("changes"))
    observer, watch, changes, fault = call.session.part(Observer), None, None, None
    with contextlib.ExitStack() as stack:
        try:
            watch = observer.begin(call, definition, arguments, stack)
        except Exception as error:
            fault = _fault(error)
            # A call that is cancelled by now does not run.
            if not call.cancelled:
                observer.note_gap()
        result = answer()
        try:
            changes = watch and observer.end(call, watch, is_tool=isinstance(definition, Tool))
        except Exception as error:
            fault = _fault(error)
    return _with(result, changes=changes, checkpoint_fault=fault)


@dataclass(eq=False)
class _Watch:
    sight: Sight
    before: Saved
    named: list[str]
    """The real paths that the call can change. Empty if it can change any."""
    targets: Targets
    overlapped: bool
    claimed: dict[bytes, Entry | None] = field(default_factory=dict)
    """What calls that name their paths have made of them meanwhile."""


class _Overflow(NamedTuple):
    """A scan that found no room. To repeat it for each call would read the workspace in vain."""

    error: ToolError
    retry_at: float
    size_bytes: int
    """Of the workspace's files."""
    room_bytes: int
    """What the checkpoints left of their limit."""


class Observer:
    def __init__(self, session: Session) -> None:
        self._manager = session.part(CheckpointManager)
        self._watches: list[_Watch] = []
        self._overflow: _Overflow | None = None

    def begin(
        self, call: Call, definition: AnyDefinition, arguments: dict[str, Any], stack: contextlib.ExitStack
    ) -> _Watch:
        manager, check = self._manager, _patience(call, 0)
        manager.just_undone = {}
        is_busy = call.session.part(Jobs).idle_s() == 0
        with contextlib.ExitStack() as turn:
            turn.enter_context(manager.using(check))
            named = named_paths(arguments, call, is_tool=isinstance(definition, Tool))
            names_all = definition.writes is Writes.NAMED_PATHS
            targets = targets_of(definition, named, arguments, call.session, manager.workspace)
            manager.targets.append(targets.paths)
            stack.callback(manager.targets.remove, targets.paths)
            sight = self._look(check)
            before = manager.mark(sight, "found", call)
            stack.enter_context(manager.pinned(sight, before))
            overlapped = is_busy or bool(self._watches)
            watch = _Watch(sight, before, named if names_all else [], targets, overlapped)
            for other in list(self._watches):
                other.overlapped = True
            self._watches.append(watch)
            stack.callback(self._watches.remove, watch)
            if names_all and definition.input is InputKind.NONE:
                # Such calls are quick, so they take turns, and each gets a checkpoint of its own.
                stack.push(turn.pop_all())
        return watch

    def end(self, call: Call, watch: _Watch, *, is_tool: bool) -> Changes | None:
        check, targets = _patience(call, _AFTER_CANCEL_S), watch.targets
        with self._manager.using(check) as manager:
            is_explained = targets.are_all and not watch.overlapped
            try:
                sight = self._look(check, Explained(watch.sight, targets.paths) if is_explained else None)
            except Exception:
                # The next scan must still find what this call did.
                manager.history.follow([path for path in targets.paths if not path.endswith(b"/")])
                raise
            workspace, found = manager.workspace, differences(manager.store, watch.sight, sight)
            changes = found.listed(manager.store)
            if watch.named and watch.overlapped:
                changes = [each for each in changes if _is_named(real_of(workspace, each.path), watch.named)]
                for other in list(self._watches):
                    other.claimed.update((each.path, each.new) for each in changes)
            elif watch.claimed:
                changes = [each for each in changes if not _is_claimed(each, watch)]
            if not changes:
                manager.idle_commands += not targets.are_all
                return None
            after = manager.mark(sight, "call", call)
            _note_step(manager, watch, found)
        return report(
            changes,
            before=watch.before.id,
            checkpoint=after.id,
            allows=policy_of(call.paths(Access.NAME), workspace)
            if is_tool
            else rules_of(call, workspace, Access.NAME),
            overlapped=watch.overlapped and not watch.named,
        )

    def note_gap(self) -> None:
        """The workspace is in a state that no checkpoint holds, which `undo` must not jump over."""
        self._manager.history.step_to(None)

    def _look(self, check: Callable[[], None], explained: Explained | None = None) -> Sight:
        manager, began, last = self._manager, time.monotonic(), self._overflow
        if last and began < last.retry_at:
            gained = last.size_bytes - manager.weigh(check) + self._room_bytes() - last.room_bytes
            if gained < last.size_bytes * _WORTH_A_RETRY:
                raise last.error.with_traceback(None)
        self._overflow = None
        try:
            return manager.look(check, fit_in=manager.max_bytes, explained=explained)
        except ToolError as error:
            if error.code is ErrorCode.NO_SPACE:
                retry_at = began + _REST_PER_FAILURE * (time.monotonic() - began)
                self._overflow = _Overflow(error, retry_at, manager.weigh(check), self._room_bytes())
            raise

    def _room_bytes(self) -> int:
        return self._manager.max_bytes - self._manager.store.size_bytes


def _note_step(manager: CheckpointManager, watch: _Watch, found: Differences) -> None:
    history = manager.history
    history.note_left(watch.before, watch.sight.seen_ns)
    if found.extra:
        history.note_extras_changed(watch.before)
    manager.idle_commands = 0
    written = (path for path, _, new in found.extra + found.unsaved if new and not new.is_directory)
    history.follow([path for path in written if path in watch.targets.paths and not path.endswith(b"/")])


def _patience(call: Call, after_cancel_s: float) -> Callable[[], None]:
    deadline, cancelled_at = time.monotonic() + AUTO_SCAN_S, math.inf

    def check() -> None:
        nonlocal cancelled_at
        now = time.monotonic()
        if call.cancelled and now >= (cancelled_at := min(cancelled_at, now)) + after_cancel_s:
            call.check()
        if now > deadline:
            message = f"Reading the workspace took over {AUTO_SCAN_S} s. The next call carries on with it."
            raise ToolError(ErrorCode.TIMEOUT, message)

    return check


def _is_named(real: str, named: list[str]) -> bool:
    return any(is_under(real, each) or is_under(each, real) for each in named)


def _is_claimed(change: Change, watch: _Watch) -> bool:
    return change.path in watch.claimed and watch.claimed[change.path] == change.new


def _fault(error: Exception) -> str:
    if isinstance(error, OSError):
        error = ToolError.from_os(error)
    return error.message if isinstance(error, ToolError) else f"It failed with {type(error).__name__}."


def _with(result: bytes, **fields: object) -> bytes:
    """Adds to a JSON object that is already rendered, and may be large."""
    given = {name: value for name, value in fields.items() if value}
    return result[:-1] + b"," + wire.dump(given)[1:] if given else result
