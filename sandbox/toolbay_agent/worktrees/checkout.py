"""Makes and removes a worktree with its branch."""

import contextlib
import os

from toolbay_agent.errors import ErrorCode, ToolError
from toolbay_agent.growth import ENTRY_BYTES, require_room
from toolbay_agent.paths import Paths
from toolbay_agent.realpath import is_under
from toolbay_agent.worktrees.differences import finish
from toolbay_agent.worktrees.filters import Checkout
from toolbay_agent.worktrees.git import Git
from toolbay_agent.worktrees.repository import Repository
from toolbay_agent.worktrees.stack import Entered

_CLEANUP_TIMEOUT_S = 5.0
_MAX_LINK_BYTES = 8192


def create(
    repository: Repository, place: str, branch: str, commit: str, cwd: str
) -> tuple[Entered, list[str]]:
    """Make a worktree on a new branch, in a new or empty place, and say what differs. All or nothing."""
    require_room(ENTRY_BYTES)
    git, existed = repository.git, os.path.isdir(place)
    try:
        # Git would check out under the repository's configuration, filters and all.
        git.run("worktree", "add", "--quiet", "--no-checkout", "-b", branch, "--", place, commit)
        git_dir = _linked_from(os.path.join(place, ".git"))
        # git-crypt looks for its keys in the worktree's own git directory.
        if os.path.isdir(keys := os.path.join(repository.common_dir, "git-crypt")):
            os.symlink(keys, os.path.join(git_dir, "git-crypt"))
        new = git.at(git_dir, place)
        with new.for_files(repository.common_dir) as target, git.for_files(repository.common_dir) as source:
            target.run("read-tree", "--reset", "-u", "--no-recurse-submodules", commit)
            notices = list(finish(Checkout(new, target), Checkout(git, source), commit))
    except BaseException:
        with contextlib.suppress(ToolError, OSError):
            cleanup = git.for_cleanup(_CLEANUP_TIMEOUT_S)
            cleanup.attempt("worktree", "remove", "--force", "--", place)
            cleanup.attempt("update-ref", "-d", f"refs/heads/{branch}", commit)
            if existed:
                os.makedirs(place, exist_ok=True)
        raise
    return Entered(place, branch, commit, git_dir, repository.common_dir, cwd, repository.git_dir), notices


def is_registered(entered: Entered) -> bool:
    """Whether the repository still knows this worktree at this path."""
    try:
        return os.path.dirname(_linked_from(os.path.join(entered.git_dir, "gitdir"))) == entered.path
    except OSError:
        return False


def require_removable(entered: Entered, paths: Paths) -> None:
    if os.path.lexists(entered.path) and not is_registered(entered):
        raise ToolError(
            ErrorCode.NOT_A_REPOSITORY,
            f"git no longer knows {entered.path} as a worktree, so it can't tell what would be lost, and "
            "nothing was removed. Exit without cleanup.",
        )
    for blocked in paths.blocked:
        if (is_under(blocked, entered.path) or is_under(entered.path, blocked)) and os.path.lexists(blocked):
            message = f"The path policy denies removing the worktree: {blocked} is a blocked path."
            raise ToolError(ErrorCode.PATH_BLOCKED, message)


def remove(git: Git, entered: Entered) -> None:
    """Remove a worktree whatever it contains. Git refuses if it is locked or no longer git's own."""
    git.at(entered.common_dir).run("worktree", "remove", "--force", "--", entered.path)


def delete_merged_branch(git: Git, entered: Entered) -> bool:
    """Delete the branch if nothing was added to it, or if it was merged back. Returns whether it is gone."""
    if not os.path.isdir(entered.common_dir):
        return True
    common = git.at(entered.common_dir)
    tip = common.attempt("rev-parse", "--verify", "--quiet", f"refs/heads/{entered.branch}")
    if not tip.ok:
        return True
    is_merged = tip.output == entered.base or (
        os.path.isdir(entered.previous_git_dir)
        and git.at(entered.previous_git_dir).attempt("merge-base", "--is-ancestor", tip.output, "HEAD").ok
    )
    # Git refuses if another worktree has it checked out.
    return is_merged and common.attempt("branch", "-D", "--", entered.branch).ok


def _linked_from(file_path: str) -> str:
    """Read the real path in one of the two files that link a worktree and its repository."""
    with open(os.open(file_path, os.O_RDONLY | os.O_NONBLOCK), "rb") as file:
        text = os.fsdecode(file.read(_MAX_LINK_BYTES) or b"")
    target = text.removeprefix("gitdir: ").removesuffix("\n")
    return os.path.realpath(os.path.join(os.path.dirname(file_path), target))
