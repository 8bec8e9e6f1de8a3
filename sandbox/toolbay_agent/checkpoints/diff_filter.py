"""Which changes a diff shows, and which it only names. An ignored file may contain secrets."""

import os
from typing import NamedTuple

from toolbay_agent.call import Call
from toolbay_agent.checkpoints.extras import Extras
from toolbay_agent.checkpoints.history import Saved
from toolbay_agent.checkpoints.ignore_rules import IgnoreMatcher
from toolbay_agent.checkpoints.manager import CheckpointManager, ScanResult
from toolbay_agent.checkpoints.state_diff import differences, reason_of
from toolbay_agent.checkpoints.steps import DeepChanges, with_deep
from toolbay_agent.checkpoints.tree_diff import Change
from toolbay_agent.checkpoints.trees import Reason
from toolbay_agent.checkpoints.unrestored import leftover
from toolbay_agent.models.checkpoints import Leftover

_IGNORED = (Reason.IGNORED, Reason.IN_USE, Reason.CACHE)


class Selection(NamedTuple):
    shown: list[Change]
    named: list[Leftover]


class Comparison:
    def __init__(self, manager: CheckpointManager, old: Saved, new: Saved | ScanResult) -> None:
        self._manager = manager
        self._states = old, new
        self._extras = [Extras.load(manager.store, state.extras) for state in self._states]

    def changes(self, call: Call, deep: list[Change] | None = None) -> list[Change]:
        """List all changes. Pass `deep` if the large ignored directories have been searched already."""
        manager, (old, new) = self._manager, self._states
        if deep is None and isinstance(new, ScanResult):
            deep = DeepChanges(manager, call).since(manager.history.times(old)[0], new)
        found = with_deep(differences(manager.store, old, new), deep or [])
        return found.listed(manager.store, incidental=True)

    def worktree_of(self, path: bytes) -> bytes:
        """Return the innermost worktree that contains a path, with a trailing slash, or else empty."""
        tops = (top + b"/" for extras in self._extras for top in extras.worktrees)
        return max((top for top in tops if (path + b"/").startswith(top)), default=b"")

    def is_marked(self, path: bytes) -> bool:
        return any(path in extras.marks or path + b"/" in extras.marks for extras in self._extras)

    def for_summary(self, changes: list[Change], *, include_ignored: bool) -> Selection:
        selection = Selection([], [])
        for change in changes:
            if reason_of(change) is not None:
                selection.named.append(leftover(change))
            elif not include_ignored and self._is_ignored(change.path):
                selection.named.append(_as_ignored(change))
            else:
                selection.shown.append(change)
        return selection

    def for_patch(self, changes: list[Change], *, include_ignored: bool, top: bytes = b"") -> Selection:
        """Select the changes for a patch, with paths relative to `top`: a worktree, or the workspace."""
        shown, named = self.for_summary(changes, include_ignored=include_ignored)
        # Such a checkpoint does not tell which of its files were ignored.
        is_mixed = not include_ignored and any(state.include_ignored for state in self._states)
        matcher = IgnoreMatcher(self._manager.ignore_loader, os.path.join(self._manager.workspace, top))
        selection = Selection([], named)
        for change in shown:
            path, entry = change.path.removeprefix(top), change.new or change.old
            if os.path.isabs(path) or self.worktree_of(change.path) != top:
                named.append(leftover(change, "outside"))
            elif is_mixed and matcher.ignores(path, is_directory=bool(entry and entry.is_directory)):
                named.append(_as_ignored(change))
            else:
                selection.shown.append(change._replace(path=path))
        return selection

    def _is_ignored(self, path: bytes) -> bool:
        """Whether git ignored it on either side."""
        top, keys = self.worktree_of(path), []
        if os.path.isabs(path) and not top:
            return False
        while len(path) > len(top):
            keys += [path, path + b"/"]
            path = os.path.dirname(path)
        marks = (extras.marks.get(key) for extras in self._extras for key in keys)
        return any(mark and mark.size in (*_IGNORED, Reason.OUTSIDE) for mark in marks)


def _as_ignored(change: Change) -> Leftover:
    named = leftover(change)
    return Leftover(path=named.path, status=named.status, reason="ignored", saved=True)
