"""The paths that a file tool or a transfer is about to change, so that a checkpoint can save them first."""

import contextlib
import itertools
import os
from collections.abc import Iterator
from typing import Any, NamedTuple

from toolbay_agent.call import Call
from toolbay_agent.checkpoints.scan import NEVER_ENTERED
from toolbay_agent.definition import PATH_ARGUMENTS, AnyDefinition, Tool, Writes
from toolbay_agent.dir_walk import bottom_up
from toolbay_agent.errors import ToolError
from toolbay_agent.realpath import is_directory, is_under, real_path
from toolbay_agent.rules.access import Access
from toolbay_agent.session import Session
from toolbay_agent.worktrees.stack import WorktreeStack

MAX_TREE_ENTRIES = 2000


class Targets(NamedTuple):
    paths: frozenset[bytes] = frozenset()
    """Relative to the workspace, or absolute. One that ends in a slash is only fingerprinted."""
    are_all: bool = False
    """Whether the call changes nothing else."""


def named_paths(arguments: dict[str, Any], call: Call, *, is_tool: bool) -> list[str]:
    """List the real paths in a call's arguments, both with and without a final link followed."""
    paths = call.session.paths()
    if not is_tool:
        paths.cwd = call.session.setup.workspace
    given, named = list(filter(None, map(arguments.get, PATH_ARGUMENTS))), []
    with contextlib.suppress(ToolError):
        if patch := arguments.get("patch"):
            from toolbay_agent.patches.base_dir import anchored
            from toolbay_agent.patches.parser import parse

            given += [
                path for batch in anchored(parse(patch), paths) for each in batch for path in each.paths
            ]
        for path in map(paths.absolute, given):
            named += [real_path(path), real_path(path, follow=False)]
    return [path for path in dict.fromkeys(named) if not (is_tool and paths.denial(path))]


def targets_of(
    definition: AnyDefinition, named: list[str], arguments: dict[str, Any], session: Session, workspace: bytes
) -> Targets:
    if definition.writes is Writes.NAMED_PATHS:
        return _file_targets(named, arguments, workspace)
    if definition.writes is Writes.DIRECTORY:
        return _directory_targets(named, workspace)
    if definition.access & Access.WRITE:
        return _file_targets(named, arguments, workspace)._replace(are_all=False)
    return _command_targets(session, workspace) if isinstance(definition, Tool) else Targets()


def _file_targets(named: list[str], arguments: dict[str, Any], workspace: bytes) -> Targets:
    """Target the named paths, their missing parents, and everything in a tree that is deleted or moved."""
    paths, are_all = set(named), True
    for path in named:
        paths.update(_missing_parents(path))
        if (arguments.get("recursive") or "source" in arguments) and is_directory(path):
            inner = list(itertools.islice(_entries(path), MAX_TREE_ENTRIES + 1))
            if len(inner) > MAX_TREE_ENTRIES or any(".git" in each.split("/") for each in inner):
                paths.update(each + "/" for each in named)
                are_all = False
            elif "source" in arguments:
                paths.update(each + name for each in named for name in inner)
            else:
                paths.update(path + name for name in inner)
    keys = _keys(paths, workspace)
    return Targets(keys, are_all and len(keys) == len(paths))


def _directory_targets(named: list[str], workspace: bytes) -> Targets:
    """Only watch these directories: what an archive or a command will change there is not known ahead."""
    return Targets(_keys({path + "/" for path in named}, workspace))


def _command_targets(session: Session, workspace: bytes) -> Targets:
    """Watch the working directory, unless it lies in a worktree, which each scan covers anyway."""
    cwd, stack = real_path(session.cwd), session.part(WorktreeStack)
    is_scanned = any(is_under(cwd, each.path) for each in (*stack.entries, *stack.left))
    return _directory_targets([] if is_scanned else [cwd], workspace)


def _keys(paths: set[str], workspace: bytes) -> frozenset[bytes]:
    return frozenset(
        path.removeprefix(workspace)
        for path in map(os.fsencode, paths)
        if b".git" not in path.split(b"/")
        and not (path + b"/").startswith(tuple(NEVER_ENTERED))
        and not workspace.startswith(path.rstrip(b"/") + b"/")
        # The scan finds the workspace's directories by itself.
        and not (path.endswith(b"/") and path.startswith(workspace))
    )


def _missing_parents(path: str) -> Iterator[str]:
    while not os.path.lexists(path := os.path.dirname(path)):
        yield path


def _entries(top: str) -> Iterator[str]:
    """Yield the relative path of everything under a directory, with a leading slash."""
    with contextlib.suppress(OSError):
        for entry in bottom_up(top):
            yield entry.path("/")
