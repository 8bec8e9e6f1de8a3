"""What removing a worktree would destroy, as git sees it at this moment."""

import contextlib
import itertools
import os
import time
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

from toolbay_agent.call import Call
from toolbay_agent.policy import MAX_TIMEOUT_MS
from toolbay_agent.processes.capture import batches
from toolbay_agent.processes.descendants import ProcessTable
from toolbay_agent.processes.jobs import Jobs
from toolbay_agent.realpath import repository_of
from toolbay_agent.rules.access import Access
from toolbay_agent.schema import Data
from toolbay_agent.text.budget import printable, whole_if_short
from toolbay_agent.worktrees.caches import is_only_cache
from toolbay_agent.worktrees.checkout import is_registered
from toolbay_agent.worktrees.filters import Checkout, unchanged
from toolbay_agent.worktrees.git import Git
from toolbay_agent.worktrees.stack import Entered

MAX_LISTED = 50
"""The most losses of each kind that are listed."""

_Kind = Literal["uncommitted", "untracked", "unreachable_commit", "nested_repository", "ignored", "process"]
_BY_STATUS: dict[str, _Kind] = {"??": "untracked", "!!": "ignored"}
_MAX_NAME_CHARS = 300
_KEPT_REFS = ("--branches", "--tags", "--remotes")
_AUTOSTASHES = ("rebase-merge/autostash", "rebase-apply/autostash", "MERGE_AUTOSTASH")


@dataclass(frozen=True, kw_only=True)
class WorktreeLoss(Data):
    kind: _Kind
    """Every kind needs `force`. Well-known caches don't count as `ignored`."""
    name: str
    """A path in the worktree, a commit with its subject, or the id of a command that still runs there."""


class Losses:
    def __init__(self) -> None:
        self.listed: list[WorktreeLoss] = []
        self._counts: dict[_Kind, int] = {}

    @property
    def has_work(self) -> bool:
        return bool(self._counts)

    def add(self, kind: _Kind, name: str) -> None:
        self._counts[kind] = self._counts.get(kind, 0) + 1
        if self._counts[kind] <= MAX_LISTED:
            self.listed.append(WorktreeLoss(kind=kind, name=whole_if_short(name, _MAX_NAME_CHARS)))

    def lines(self) -> Iterator[str]:
        for kind, count in sorted(self._counts.items(), key=lambda item: item[0] == "ignored"):
            label = kind.replace("_", " ")
            yield from (f"- {label}: {printable(each.name)}" for each in self.listed if each.kind == kind)
            if count > MAX_LISTED:
                yield f"- {label}: {count - MAX_LISTED} more"


def find_losses(git: Git, entered: Entered) -> Losses:
    """Find what removing a worktree would lose. Raises if a rule denies removing one of those files."""
    losses = Losses()
    has_files = os.path.isdir(entered.path)
    git = git.at(entered.git_dir, entered.path if has_files else None)
    with git.for_files(entered.common_dir) as file_git:
        _add_commits(git, file_git, losses)
        for kind, path in _changes(Checkout(git, file_git), entered) if has_files else ():
            require_allowed(os.path.join(entered.path, path.rstrip("/")), entered, git.call)
            losses.add(kind, path)
    if any(os.path.exists(os.path.join(entered.git_dir, name)) for name in _AUTOSTASHES):
        losses.add("uncommitted", "the changes that an unfinished rebase or merge has stashed")
    for path in _repositories(git, entered.path) if has_files else ():
        require_allowed(os.path.join(entered.path, path), entered, git.call)
        losses.add("nested_repository", path)
    if os.path.isdir(os.path.join(entered.git_dir, "modules")):
        losses.add("nested_repository", "the repositories of its submodules")
    for job_id in _jobs_in(entered.path, git.call):
        losses.add("process", job_id)
    return losses


def has_unsaved_work(left: Entered, call: Call) -> bool:
    """Whether removing a worktree would lose anything. One that git no longer knows is a plain directory."""
    git = Git(call, deadline=time.monotonic() + MAX_TIMEOUT_MS / 1000)
    return is_registered(left) and find_losses(git, left).has_work


def require_allowed(real: str, entered: Entered, call: Call) -> None:
    """Raise if a rule denies removing a path of the worktree, or anything under it."""
    if call.rules and os.path.lexists(real):
        advice = "Nothing was removed. Exit without cleanup."
        call.rules.admit_entry(real, entered.path, Access.REMOVE, advice)
        if os.path.isdir(real) and not os.path.islink(real):
            call.rules.admit_tree(real, Access.REMOVE, call.check, advice)


def _jobs_in(top: str, call: Call) -> Iterator[str]:
    """Yield the commands with a process whose working directory is in the worktree. They may write to it."""
    table = ProcessTable()
    for job in call.session.part(Jobs).all():
        for pid in job.processes(table):
            with contextlib.suppress(OSError):
                if f"{os.readlink(f'/proc/{pid}/cwd')}/".startswith(f"{top}/"):
                    yield job.info(table).id
                    break


def _add_commits(git: Git, file_git: Git, losses: Losses) -> None:
    """Add the commits that only the worktree's own HEAD, refs or reflog lead to."""
    log = file_git.attempt("log", "--walk-reflogs", "--format=%H %T %gs", "HEAD", "--").output
    steps = [line.split(" ", 2) for line in log.split("\n") if line]
    # What an amend or a rebase replaced lives on in its successor, and so does what was squashed.
    left = (
        commit
        for (_, _, how), (commit, tree, _) in itertools.pairwise(steps)
        if how.startswith(("checkout:", "reset:")) and tree != steps[0][1]
    )
    own = git.run("for-each-ref", "--format=%(objectname)", "refs/worktree").split()
    found: dict[str, None] = {}
    for tips in batches(dict.fromkeys(["HEAD", *own, *left])):
        listing = ("rev-list", "--ignore-missing", "--format=%h %s", *tips, "--not", *_KEPT_REFS, "--")
        found |= dict.fromkeys(git.records(*listing, end=b"\n"))
    for line in found:
        if not line.startswith("commit "):
            losses.add("unreachable_commit", line)


def _changes(checkout: Checkout, entered: Entered) -> Iterator[tuple[_Kind, str]]:
    # With `dirty`, git does not run itself in a submodule, under that one's configuration.
    options = ("--untracked-files=normal", "--ignored", "--no-renames", "--ignore-submodules=dirty")
    status = [
        (each[:2], each[3:]) for each in checkout.file_git.records("status", "--porcelain", "-z", *options)
    ]
    modified = [path for code, path in status if code == " M"]
    same = unchanged(modified, checkout, repository_of(os.path.realpath(entered.previous_cwd)))
    for code, path in status:
        if path not in same and not (
            code == "!!" and is_only_cache(checkout.top, path, checkout.git.call.check)
        ):
            yield _BY_STATUS.get(code, "uncommitted"), path
    for path, file in checkout.files.items():
        real = checkout.real(path)
        if file.is_submodule:
            # Git does not look into the directory of a submodule that is not checked out.
            if os.path.isdir(real) and (names := os.listdir(real)) and ".git" not in names:
                yield "untracked", f"{path}/"
        elif not file.is_watched and os.path.lexists(real):
            yield "uncommitted", path


def _repositories(git: Git, top: str) -> Iterator[str]:
    """Yield submodules, clones and other worktrees, even in ignored directories. Git never runs in them."""
    pending = [top]
    while pending:
        git.call.check()
        directory = pending.pop()
        if directory != top and os.path.lexists(os.path.join(directory, ".git")):
            yield os.path.relpath(directory, top)
            continue
        with os.scandir(directory) as entries:
            pending += (entry.path for entry in entries if entry.is_dir(follow_symlinks=False))
