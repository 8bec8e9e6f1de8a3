"""Where a new worktree may go. It becomes a root, so the place must expose nothing that was there."""

import itertools
import os
import re

from toolbay_agent.errors import ErrorCode, ToolError
from toolbay_agent.paths import Paths
from toolbay_agent.realpath import is_under, real_path
from toolbay_agent.session import Session
from toolbay_agent.worktrees.git import program_directories

_FOLDER = ".toolbay-worktrees"
_MAX_NAME_CHARS = 48


def default_place(name: str, taken: list[str], session: Session, paths: Paths) -> str:
    """Pick a place in the home directory, or else in /tmp, and in none of the `taken` worktrees."""
    stem = re.sub(r"[^\w.-]+", "-", name)[:_MAX_NAME_CHARS]
    for parent in map(os.path.realpath, (paths.absolute("~"), "/tmp")):
        folder = os.path.join(parent, _FOLDER)
        if os.path.islink(folder) or not os.access(folder if os.path.isdir(folder) else parent, os.W_OK):
            continue
        stems = itertools.chain([stem], (f"{stem}-{number}" for number in itertools.count(2)))
        places = (os.path.join(folder, each) for each in stems)
        place = next(each for each in places if not os.path.lexists(each) and each not in taken)
        if not (any(is_under(place, top) for top in taken) or _denial(place, session, paths)):
            return place
    raise ToolError(
        ErrorCode.PATH_BLOCKED, "Neither the home directory nor /tmp can hold the worktree. Give a path."
    )


def chosen_place(path: str, top: str, session: Session, paths: Paths) -> str:
    real = real_path(paths.absolute(path))
    if not real.isprintable():
        raise ToolError(ErrorCode.INVALID_ARGUMENT, "The path of a worktree cannot hold control characters.")
    reason = _denial(real, session, paths)
    if not reason and paths.denial(real):
        reason = _denial_outside_roots(real, top, session, paths)
    if reason:
        raise ToolError(ErrorCode.PATH_BLOCKED, f"The path policy denies a worktree at {path}: {reason}.")
    if os.path.lexists(real) and not _is_empty_directory(real):
        raise ToolError(ErrorCode.ALREADY_EXISTS, f"{path} already exists. Give a new or an empty directory.")
    return real


def require_still_allowed(place: str, session: Session, paths: Paths) -> None:
    """Raise if the policy denies a worktree that the session made earlier, perhaps under another policy."""
    if reason := _denial(place, session, paths):
        raise ToolError(ErrorCode.PATH_BLOCKED, f"The path policy denies the worktree at {place}: {reason}.")


def _denial(real: str, session: Session, paths: Paths) -> str | None:
    if reason := paths.blocking(real) or paths.rule_against(real):
        return reason
    if ".git" in real.lower().split("/"):
        return "it is inside .git"
    protected = {
        **dict.fromkeys(program_directories(session), "a directory of PATH"),
        **dict.fromkeys(paths.blocked, "a blocked path"),
        **dict.fromkeys([*paths.roots, os.path.realpath(session.setup.workspace)], "a root of this session"),
    }
    return next(
        (f"it would hold {path}, {what}" for path, what in protected.items() if is_under(path, real)), None
    )


def _denial_outside_roots(real: str, top: str, session: Session, paths: Paths) -> str | None:
    if os.path.lexists(real):
        return "it exists already, outside the session's roots"
    # Elsewhere even a new directory can be one from which programs load code.
    home = os.path.realpath(paths.absolute("~"))
    is_near = (home != "/" and is_under(real, home)) or os.path.dirname(real) == os.path.dirname(top)
    if is_near and not session.policy.outer_roots:
        return None
    places = "" if session.policy.outer_roots else ", in the home directory or beside the repository"
    return f"it must be in the session's roots ({', '.join(paths.roots)}){places}"


def _is_empty_directory(real: str) -> bool:
    if not os.path.isdir(real):
        return False
    with os.scandir(real) as entries:
        return next(entries, None) is None
