"""With `checkpoints: "auto"`: looks at the workspace before and after each call that could change it.

Calls still run side by side, and a scan can't tell who wrote a file. A call that names its paths is given
only those when others were at work, and they are not given its changes. Whatever else changed while a call
ran is listed for it, with `overlapped` set.
"""

import contextlib
import math
import os
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from toolbay_agent import dispatch, wire
from toolbay_agent.call import Call
from toolbay_agent.checkpoints.comparing import Change, by_file, compare
from toolbay_agent.checkpoints.history import Saved
from toolbay_agent.checkpoints.keeper import Keeper, Sight
from toolbay_agent.checkpoints.models import AUTO_SCAN_S, Changes
from toolbay_agent.checkpoints.reporting import policy_of, report, rules_of
from toolbay_agent.checkpoints.trees import Entry
from toolbay_agent.definition import Risk, Tool
from toolbay_agent.errors import ErrorCode, ToolError
from toolbay_agent.paths import is_under, real_path
from toolbay_agent.processes.jobs import Jobs
from toolbay_agent.rules.access import Access
from toolbay_agent.session import Session

_CHANGING_OPERATIONS = {
    *("files.upload", "files.mkdir", "files.move", "files.remove", "archive.unpack", "exec.run"),
    *("processes.start", "processes.input", "processes.signal", "processes.remove"),
}
_HARMLESS_TOOLS = {"history"}
_RESTORING = {"undo", "checkpoints.restore"}
"""These take their own checkpoints."""
_QUICK = {"write", "edit", "patch", "delete", "files.mkdir", "files.move", "files.remove"}
"""These take turns, so that each gets a checkpoint of its own."""
_NAMING = _QUICK - {"patch"} | {"files.upload"}
_PATH_ARGUMENTS = ("path", "source", "destination")
_AFTER_CANCEL_S = 1.0
_REST_PER_FAILURE = 10
"""After a scan has failed, none is tried for this many times as long as it took."""


def observed(request: dict[str, Any], call: Call, answer: Callable[[dict[str, Any], Call], bytes]) -> bytes:
    """What `answer` gives, with the call's changes. The call runs, and is answered, whatever fails here."""
    name = request["operation"]
    if name in _RESTORING:
        result = answer(request, call)
        return _with(result, changes=(wire.load(result)["data"] or {}).get("changes"))
    try:
        definition = dispatch.find(name)
    except LookupError:
        return answer(request, call)
    is_tool = isinstance(definition, Tool)
    is_changing_tool = isinstance(definition, Tool) and definition.risk is not Risk.READ
    if name in _HARMLESS_TOOLS or not (is_changing_tool or name in _CHANGING_OPERATIONS):
        return answer(request, call)
    observer, watch, changes, fault = call.session.part(Observer), None, None, None
    with contextlib.ExitStack() as stack:
        try:
            watch = observer.begin(call, name, request["arguments"], stack)
        except Exception as error:
            fault = _fault(error)
        result = answer(request, call)
        try:
            changes = watch and observer.end(call, watch, is_tool=is_tool)
        except Exception as error:
            fault = _fault(error)
    return _with(result, changes=changes, checkpoint_fault=fault)


@dataclass(eq=False)
class _Watch:
    sight: Sight
    before: Saved
    named: list[str]
    """The real paths that the call can change. Empty if it can change any."""
    overlapped: bool
    claimed: dict[bytes, Entry | None] = field(default_factory=dict)
    """What calls that name their paths have made of them meanwhile."""


class Observer:
    def __init__(self, session: Session) -> None:
        self._keeper = session.part(Keeper)
        self._watches: list[_Watch] = []
        self._failure: tuple[float, ToolError] | None = None

    def begin(self, call: Call, name: str, arguments: dict[str, Any], stack: contextlib.ExitStack) -> _Watch:
        keeper, check = self._keeper, _patience(call, 0)
        if self._failure and time.monotonic() < self._failure[0]:
            raise self._failure[1].with_traceback(None)
        is_busy = call.session.part(Jobs).idle_s() == 0
        with contextlib.ExitStack() as turn:
            turn.enter_context(keeper.using(check))
            sight = self._look(check)
            before = keeper.mark(sight, "found", call)
            stack.enter_context(keeper.pinned(sight.tree, before.tree))
            named = _named_paths(arguments, call) if name in _NAMING else []
            watch = _Watch(sight, before, named, overlapped=is_busy or bool(self._watches))
            for other in list(self._watches):
                other.overlapped = True
            self._watches.append(watch)
            stack.callback(self._watches.remove, watch)
            if name in _QUICK:
                stack.push(turn.pop_all())
        return watch

    def end(self, call: Call, watch: _Watch, *, is_tool: bool) -> Changes | None:
        check = _patience(call, _AFTER_CANCEL_S)
        with self._keeper.using(check) as keeper:
            sight = self._look(check)
            if sight.tree == watch.sight.tree:
                return None
            workspace = keeper.workspace
            changes = list(by_file(keeper.store, compare(keeper.store, watch.sight.tree, sight.tree)))
            if watch.named and watch.overlapped:
                changes = [each for each in changes if _is_named(workspace + each.path, watch.named)]
                for other in list(self._watches):
                    other.claimed.update((each.path, each.new) for each in changes)
            elif watch.claimed:
                changes = [each for each in changes if not _is_claimed(each, watch)]
            if not changes:
                return None
            after = keeper.mark(sight, "call", call)
        return report(
            changes,
            before=watch.before.id,
            checkpoint=after.id,
            allows=policy_of(call.paths(Access.NAME), workspace)
            if is_tool
            else rules_of(call, workspace, Access.NAME),
            overlapped=watch.overlapped and not watch.named,
        )

    def _look(self, check: Callable[[], None]) -> Sight:
        began = time.monotonic()
        try:
            return self._keeper.look(check, fit_in=self._keeper.max_bytes)
        except ToolError as error:
            # A workspace that is too large would otherwise be read in vain twice for each call.
            if error.code in (ErrorCode.NO_SPACE, ErrorCode.TOO_LARGE):
                self._failure = began + _REST_PER_FAILURE * (time.monotonic() - began), error
            raise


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


def _named_paths(arguments: dict[str, Any], call: Call) -> list[str]:
    """A tool starts a relative path at the working directory, and a raw operation at the workspace."""
    session, named = call.session, []
    for given in filter(None, map(arguments.get, _PATH_ARGUMENTS)):
        with contextlib.suppress(ToolError):
            for path in (session.paths().absolute(given), os.path.join(session.setup.workspace, given)):
                named += [real_path(path), real_path(path, follow=False)]
    return named


def _is_named(path: bytes, named: list[str]) -> bool:
    real = os.fsdecode(path)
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
