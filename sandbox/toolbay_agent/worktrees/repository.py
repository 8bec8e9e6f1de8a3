"""The repository that the working directory is in."""

import os
from dataclasses import dataclass, replace

from toolbay_agent.errors import ErrorCode, ToolError
from toolbay_agent.paths import Paths
from toolbay_agent.realpath import is_under, repository_of
from toolbay_agent.rules.access import Access
from toolbay_agent.schema import Data
from toolbay_agent.worktrees.git import Git


@dataclass(frozen=True, kw_only=True)
class WorktreeInfo(Data):
    path: str
    """Absolute."""
    branch: str | None
    """Null on a detached HEAD."""
    commit: str | None
    """Its HEAD. Null on a branch with no commit."""
    entered: bool
    """Whether this session has entered it and not yet left."""
    missing: bool
    """Whether its directory is gone."""


class Repository:
    def __init__(self, git: Git, paths: Paths) -> None:
        """Find the working directory's repository. Raises unless there is one that the path policy allows."""
        self._paths = paths
        self.top = _top_of(paths)
        reply = replace(git, cwd=self.top).attempt("rev-parse", "--absolute-git-dir")
        if not reply.ok:
            raise ToolError(ErrorCode.NOT_A_REPOSITORY, f"git can't use {self.top}: {reply.failure}")
        self.git_dir = paths.resolve(reply.output)
        self.git = git.at(self.git_dir, self.top)
        self.common_dir = paths.resolve(os.path.join(self.top, self.git.run("rev-parse", "--git-common-dir")))

    def commit_of(self, base: str | None) -> str:
        name = base or "HEAD"
        if "\0" not in name and not name.startswith(("-", "^")):
            # In two steps, since some forms of revision would take a suffix as part of themselves.
            named = self.git.attempt("rev-parse", "--verify", "--quiet", name)
            commit = self.git.attempt("rev-parse", "--verify", "--quiet", f"{named.output}^{{commit}}")
            if named.ok and commit.ok:
                return commit.output
        if base is None:
            message = f"The current branch of {self.top} has no commit yet. Make one, or name another base."
        else:
            message = f"{base} is not a commit, branch or tag of {self.top}."
        raise ToolError(ErrorCode.INVALID_ARGUMENT, message)

    def require_new_branch(self, name: str) -> None:
        is_plain = name.isprintable() and not name.startswith("-") and name not in ("HEAD", "@")
        if not (is_plain and self.git.attempt("check-ref-format", f"refs/heads/{name}").ok):
            raise ToolError(
                ErrorCode.INVALID_ARGUMENT,
                f"{name!r} can't be the name of a branch. Use letters, digits, - and /, as in fix/login.",
            )
        for ref in self.git.records("for-each-ref", "--format=%(refname)", "refs/heads", end=b"\n"):
            taken = ref.removeprefix("refs/heads/")
            if is_under(taken, name) or is_under(name, taken):
                raise ToolError(
                    ErrorCode.ALREADY_EXISTS,
                    f"There is already a branch {taken}. Choose another name; to go on from that branch, "
                    "give it as base.",
                )

    def require_nothing_blocked(self, commit: str) -> None:
        """Raise if the commit has a blocked file, since the policy would not block its second checkout."""
        tops = {self.top, *(each.path for each in self.worktrees([]))}
        inside = {
            os.path.relpath(blocked, top)
            for top in tops
            for blocked in self._paths.blocked
            if blocked != top and is_under(blocked, top)
        }
        if inside and (tracked := self.git.run("ls-tree", "-z", "--name-only", commit, "--", *inside)):
            first = tracked.partition("\0")[0]
            raise ToolError(
                ErrorCode.PATH_BLOCKED,
                f"A worktree would hold a copy of {first}, which the path policy blocks.",
            )

    def require_nothing_exposed(self, commit: str, place: str) -> None:
        """Raise if a rule keeps a tracked file from being read, and would not keep its copy at `place`."""
        if (rules := self.git.call.rules) is None:
            return
        tops = {self.top, *(each.path for each in self.worktrees([]))}
        for name in self.git.records("ls-tree", "-r", "-z", "--name-only", commit):
            for top in tops:
                if not (here := rules.objection(real := os.path.join(top, name), Access.READ)):
                    continue
                there = rules.objection(os.path.join(place, name), Access.READ)
                if not there or there.is_ask > here.is_ask:
                    raise ToolError(
                        ErrorCode.DENIED,
                        f"A worktree would hold a copy of {rules.outermost(real, top, Access.READ)} "
                        f"where the rule against it does not reach: {here.reason}.",
                    )

    def worktrees(self, entered: list[str]) -> list[WorktreeInfo]:
        found = []
        for block in self.git.run("worktree", "list", "--porcelain").split("\n\n"):
            fields = dict(line.partition(" ")[::2] for line in block.split("\n"))
            if path := fields.get("worktree"):
                info = WorktreeInfo(
                    path=path,
                    branch=fields.get("branch", "").removeprefix("refs/heads/") or None,
                    commit=fields["HEAD"] if fields.get("HEAD", "").strip("0") else None,
                    entered=path in entered,
                    missing=not os.path.isdir(path),
                )
                found.append(info)
        return found


def _top_of(paths: Paths) -> str:
    """Find the repository's top. Only a `.git` counts: the file tools could fake a bare repository."""
    directory = paths.resolve(paths.cwd)
    if not os.path.isdir(directory):
        raise ToolError(ErrorCode.NOT_FOUND, f"The working directory, {paths.cwd}, no longer exists.")
    if (top := repository_of(directory)) is None:
        message = f"The working directory, {paths.cwd}, is not in a git repository. Change to one first."
        raise ToolError(ErrorCode.NOT_A_REPOSITORY, message)
    return paths.resolve(top)
