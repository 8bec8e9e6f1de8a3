"""Finds the last step, which is what `undo` reverts and what `diff` shows by default."""

from typing import NamedTuple

from toolbay_agent.call import Call
from toolbay_agent.checkpoints.history import Saved
from toolbay_agent.checkpoints.manager import CheckpointManager, ScanResult
from toolbay_agent.checkpoints.state_diff import Differences, differences
from toolbay_agent.checkpoints.tree_diff import Change
from toolbay_agent.errors import ErrorCode, ToolError


class Step(NamedTuple):
    position: int
    """The position of `before` on the undo stack."""
    before: Saved
    now: ScanResult
    deep: list[Change]
    """The large directories in which the step changed something that their fingerprints don't cover."""
    since_ns: int
    """When it began."""


class MissingCheckpoint(ToolError):
    """The state before the last step is not known."""

    def __init__(self, older: Saved | None) -> None:
        self.older = older
        advice = f' To go back over several steps, call undo with checkpoint="{older.id}".' if older else ""
        super().__init__(
            ErrorCode.NOT_FOUND,
            "The last step can't be undone: the checkpoint before it failed, was deleted, or had to make "
            f"room for newer ones. Nothing was changed.{advice}",
        )


def last_step(manager: CheckpointManager, call: Call) -> Step | None:
    """Find the latest state that the workspace differs from. Raise Gap if a missing one comes first."""
    history, deep = manager.history, DeepChanges(manager, call)
    undo_stack = history.undo_stack()
    for position, saved in undo_stack:
        if saved is None:
            # Without `auto`, checkpoints are not steps, and one that is gone was deleted on purpose.
            if call.session.setup.auto_checkpoints:
                raise MissingCheckpoint(next((older for _, older in undo_stack if older), None))
            continue
        now, repeated = manager.look(call.check, like=saved), manager.just_undone.get(saved.id, set())
        reached_ns, left_ns = history.times(saved)
        if _without(differences(manager.store, saved, now), repeated).is_step:
            return Step(position, saved, now, deep.since(left_ns, now), left_ns)
        if changes := [each for each in deep.since(reached_ns, now) if each.path not in repeated]:
            return Step(position, saved, now, changes, reached_ns)
    return None


def _without(found: Differences, paths: set[bytes]) -> Differences:
    """Drop these paths' changes, or a process that keeps writing to one would block a repeated `undo`."""
    return found._replace(
        extra=[each for each in found.extra if each.path not in paths],
        unsaved=[each for each in found.unsaved if each.path not in paths],
    )


class DeepChanges:
    """Finds changes deep in large ignored directories by their times, which is too slow for each call."""

    def __init__(self, manager: CheckpointManager, call: Call) -> None:
        self._manager = manager
        self._call = call
        self._newest_ns: dict[bytes, int] = {}

    def since(self, time_ns: int, now: ScanResult) -> list[Change]:
        """List the directories with a later change that no step accounts for yet."""
        manager, changes = self._manager, []
        for path, mark in now.partial.items():
            if path not in self._newest_ns:
                times = manager.change_times(path, self._call.check)
                self._newest_ns[path] = manager.history.newest_unaccounted(times)
            if self._newest_ns[path] > time_ns:
                changes.append(Change(path, mark, mark))
        return changes


def with_deep(found: Differences, deep: list[Change]) -> Differences:
    known = {each.path for each in found.unsaved}
    return found._replace(unsaved=[*found.unsaved, *(each for each in deep if each.path not in known)])
