"""Second looks, which tell "there is none" from "a filter hid it". None of them ever fails a search."""

import contextlib
import dataclasses
import os
import time
from collections import deque
from collections.abc import Callable
from typing import Any

from toolbay_agent.errors import Cancelled, ToolError
from toolbay_agent.search import copies
from toolbay_agent.search.listing import VERSION_CONTROL
from toolbay_agent.search.query import Query
from toolbay_agent.search.report import some_of
from toolbay_agent.search.scope import Scope
from toolbay_agent.search.walk import Found, Walk
from toolbay_agent.text.numbering import counted

SMALL_TREE_FILES = 2000
"""A larger tree is not read twice."""

_PATIENCE_S = 1.0
_MAX_BINARY_BYTES = 16 * 1024 * 1024
_EXAMPLES = 3
_INCLUDE = "Pass include_ignored=true"


def binary_matches(walk: Walk, query: Query, found: Found) -> int | None:
    """How many binary files match, which ripgrep passes over in silence. None if that is costly to learn."""
    if walk.scope.file or not (walk.scope.exists and found.visited):
        return None if found.timed_out else 0
    if found.visited > SMALL_TREE_FILES or query.encoding:
        return None
    options = ("--max-count=1", f"--max-filesize={_MAX_BINARY_BYTES}")
    both = look(walk, {}, lambda again: copies.matching(again, query, 0, "--binary", *options))
    if both is None or both.timed_out:
        return None
    if both.visited < found.visited and both.files:
        # Some files were too large for that look, so `found` is not what to compare it with.
        text = look(walk, {}, lambda again: copies.matching(again, query, 0, options[1]))
        return None if text is None or text.timed_out else max(both.files - text.files, 0)
    return max(both.files - found.files, 0)


def why_no_files(walk: Walk) -> list[str | None]:
    notices = [_glob_advice(walk.scope), _directories(walk), _links(walk)]
    if walk.scope.exists and not walk.scope.filters.include_ignored:
        lifted = {"include_ignored": True}
        notices.append(_hid(walk, "Ignore files", lifted, _INCLUDE, lambda again: again.files(_EXAMPLES)))
    return notices


def why_no_matches(walk: Walk, query: Query, found: Found) -> list[str | None]:
    filters = walk.scope.filters
    if walk.scope.file:
        return []
    suspects: list[tuple[str, dict[str, Any], str]] = []
    if not filters.include_ignored:
        suspects.append(("Ignore files", {"include_ignored": True}, _INCLUDE))
    if filters.glob:
        suspects.append(("The glob filter", {"glob": None}, "Change or drop `glob`"))
    if filters.file_type:
        suspects.append(("The type filter", {"file_type": None}, "Change or drop `type`"))
    if found.visited > SMALL_TREE_FILES:
        return [*(_may_hide(who, remedy) for who, _, remedy in suspects), "Binary files were not searched."]

    def search(again: Walk) -> Found:
        return copies.matching(again, query, _EXAMPLES)

    notices = [_hid(walk, *suspect, search) for suspect in suspects]
    if len(suspects) > 1 and not any(notices):
        lifted = {name: value for _, change, _ in suspects for name, value in change.items()}
        remedy = " and ".join(remedy.lower() for _, _, remedy in suspects).capitalize()
        notices.append(_hid(walk, "The filters together", lifted, remedy, search))
    return [*notices, _glob_advice(walk.scope) if filters.glob and not found.visited else None]


def _directories(walk: Walk) -> str | None:
    """Whether the glob fits a directory, judged by the files in it."""
    glob = walk.scope.filters.glob or ""
    if not walk.scope.exists or glob.startswith("!") or glob.endswith(("/", "**")):
        return None
    inside = f"{glob}/**" if "/" in glob else f"**/{glob}/**"
    found = look(walk, {"glob": inside}, lambda again: again.files(1))
    if not (found and found.files):
        return None
    return f"The pattern fits a directory, but only files are listed. For the files in it, use {inside}"


def _links(walk: Walk) -> str | None:
    """Ripgrep can't list a link without following it, so this takes a short walk of its own."""
    scope, deadline = walk.scope, min(walk.deadline, time.monotonic() + _PATIENCE_S)
    pending = deque([b""] if scope.exists else [])
    links: list[str] = []
    while pending and len(links) <= _EXAMPLES and time.monotonic() < deadline:
        folder = pending.popleft()
        with contextlib.suppress(OSError), os.scandir(os.fsencode(f"{scope.directory}/") + folder) as entries:
            for entry in entries:
                path = folder + entry.name
                if entry.is_symlink():
                    links += [scope.display(path)] if scope.admits(path) else []
                elif (
                    entry.is_dir()
                    and os.fsdecode(entry.name) not in VERSION_CONTROL
                    and not scope.is_blocked(path)
                ):
                    pending.append(path + b"/")
                if time.monotonic() > deadline:
                    break
    return (
        f"Links are not listed, and these fit: {some_of(links, len(links))}. Use ls or read."
        if links
        else None
    )


def _hid(
    walk: Walk, who: str, lifted: dict[str, Any], remedy: str, search: Callable[[Walk], Found]
) -> str | None:
    """What the same search finds without a filter."""
    examples: list[str] = []

    def noting(again: Walk) -> Found:
        found = search(again)
        examples.extend(again.scope.display(path) for path, _ in found.first)
        return found

    more = look(walk, lifted, noting)
    if more and more.files:
        number = "at least " * more.timed_out + counted(more.files, "matching file", "matching files")
        return f"{who} hid {number} ({some_of(examples, more.files)}). {remedy} to see what is hidden."
    return _may_hide(who, remedy) if more is None or more.timed_out else None


def _may_hide(who: str, remedy: str) -> str:
    return f"{who} may hide matches. {remedy} to be sure."


def look(walk: Walk, lifted: dict[str, Any], search: Callable[[Walk], Found]) -> Found | None:
    """Search again for a moment, with some filters changed. None if that fails."""
    deadline = min(walk.deadline, time.monotonic() + _PATIENCE_S)
    try:
        filters = dataclasses.replace(walk.scope.filters, **lifted)
        scope = Scope(walk.call.paths(), filters) if lifted else walk.scope
        return search(Walk(walk.call, scope, deadline))
    except Cancelled:
        raise
    except (ToolError, OSError):
        return None


def _glob_advice(scope: Scope) -> str | None:
    glob = scope.filters.glob or ""
    if not scope.exists:
        return f"There is no directory {scope.display()}. A glob with a slash starts from `path`."
    if "[" in glob.replace("\\[", ""):
        return "In a glob, [ starts a set of characters; write \\[ for the bracket itself."
    if "," in glob and "{" not in glob:
        return "For several patterns use braces, as in *.{js,ts}."
    return None
