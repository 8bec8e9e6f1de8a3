"""Where the paths of a git diff start. Git prints them from the top of the repository, wherever it runs."""

import os
from dataclasses import replace

from toolbay_agent.patches.changes import Batch, FileChange
from toolbay_agent.paths import Paths
from toolbay_agent.realpath import is_under, real_path, repository_of


def anchored(batches: list[Batch], paths: Paths) -> list[Batch]:
    """Make git's paths in the changes absolute, unless they are relative to the working directory."""
    cwd = os.path.realpath(paths.cwd)
    top = repository_of(cwd)
    if top is None or top == cwd:
        return batches
    needed = _needed(batches)
    if not _fits(needed, top, paths) and _fits(needed, cwd, paths):
        # New files that the top already has in the working directory: the same patch, sent twice.
        is_repeat = not any(needed.values()) and all(is_under(os.path.join(top, p), cwd) for p in needed)
        if not is_repeat:
            return batches
    return [[_from(top, change) if change.is_git else change for change in batch] for batch in batches]


def _needed(batches: list[Batch]) -> dict[str, bool]:
    """Map each of git's paths to whether a file must be there beforehand, or must not."""
    needed: dict[str, bool] = {}
    for batch in batches:
        changes = [change for change in batch if change.is_git]
        new = {change.target: False for change in changes if change.target}
        needed = new | {change.source: True for change in changes if change.source} | needed
    return needed


def _fits(needed: dict[str, bool], start: str, paths: Paths) -> bool:
    for path, must_exist in needed.items():
        real = real_path(paths.absolute(os.path.join(start, path)), follow=False)
        if paths.denial(real) or (os.path.islink(real) or os.path.isfile(real)) != must_exist:
            return False
    return True


def _from(top: str, change: FileChange) -> FileChange:
    source, target = (path and os.path.join(top, path) for path in (change.source, change.target))
    return replace(change, source=source, target=target)
