"""Follow-up searches, which tell "there is none" from "a filter hid it". None ever fails a search."""

import dataclasses
import time
from collections.abc import Callable
from typing import Any

from toolbay_agent.errors import Cancelled, ToolError
from toolbay_agent.search import decoded
from toolbay_agent.search.query import Query
from toolbay_agent.search.report import some_of
from toolbay_agent.search.scope import Scope
from toolbay_agent.search.walk import HINT_TIMEOUT_S, SMALL_TREE_FILES, Found, Walk
from toolbay_agent.text.numbering import counted

_MAX_BINARY_BYTES = 16 * 1024 * 1024
_EXAMPLES = 3
_INCLUDE = "Pass include_ignored=true"


def binary_matches(walk: Walk, query: Query, found: Found) -> int | None:
    """Count the binary files that match, which ripgrep skips silently. None if that is costly to learn."""
    if walk.scope.file or not (walk.scope.exists and found.visited):
        return None if found.timed_out else 0
    if found.visited > SMALL_TREE_FILES or query.encoding:
        return None
    options = ("--max-count=1", f"--max-filesize={_MAX_BINARY_BYTES}")
    both = search_again(walk, {}, lambda again: decoded.matching(again, query, 0, "--binary", *options))
    if both is None or both.timed_out:
        return None
    if both.visited < found.visited and both.files:
        # Some files were too large for that search, so `found` is not what to compare it with.
        text = search_again(walk, {}, lambda again: decoded.matching(again, query, 0, options[1]))
        return None if text is None or text.timed_out else max(both.files - text.files, 0)
    return max(both.files - found.files, 0)


def irregular(walk: Walk, found: Found) -> list[bytes] | None:
    """Return the links and special files that a search skipped. None if that is costly to learn."""
    if found.irregular is not None or found.timed_out or found.visited > SMALL_TREE_FILES:
        return found.irregular
    listed = search_again(walk, {"file_type": None}, lambda again: again.files(0))
    return listed.irregular if listed and not listed.timed_out else None


def why_no_files(walk: Walk) -> list[str | None]:
    notices = [_glob_advice(walk.scope), _directory_hint(walk)]
    if walk.scope.exists and not walk.scope.filters.include_ignored:
        lifted = {"include_ignored": True}
        notices.append(
            _hidden_by(
                walk, "Ignore files", lifted, _INCLUDE, lambda again: again.files(_EXAMPLES, with_links=True)
            )
        )
    return notices


def why_no_matches(walk: Walk, query: Query, found: Found) -> list[str | None]:
    filters = walk.scope.filters
    masked = _secrets_hint(walk) if found.copied else None
    if walk.scope.file:
        return [masked]
    suspects: list[tuple[str, dict[str, Any], str]] = []
    if not filters.include_ignored:
        suspects.append(("Ignore files", {"include_ignored": True}, _INCLUDE))
    if filters.glob:
        suspects.append(("The glob filter", {"glob": None}, "Change or drop `glob`"))
    if filters.file_type:
        suspects.append(("The type filter", {"file_type": None}, "Change or drop `type`"))
    if found.visited > SMALL_TREE_FILES:
        unsure = (_may_hide(cause, remedy) for cause, _, remedy in suspects)
        return [masked, *unsure, "Binary files were not searched."]

    def search(again: Walk) -> Found:
        return decoded.matching(again, query, _EXAMPLES)

    notices = [_hidden_by(walk, *suspect, search) for suspect in suspects]
    if len(suspects) > 1 and not any(notices):
        overrides = {name: value for _, change, _ in suspects for name, value in change.items()}
        remedy = " and ".join(remedy.lower() for _, _, remedy in suspects).capitalize()
        notices.append(_hidden_by(walk, "The filters together", overrides, remedy, search))
    return [masked, *notices, _glob_advice(walk.scope) if filters.glob and not found.visited else None]


def _secrets_hint(walk: Walk) -> str | None:
    """Say that secrets are masked, in the same words whatever the pattern, so that it confirms no guess."""
    masks = list(walk.call.session.masker.placeholders.values())
    return f"No part of a secret matches: it is searched as {some_of(masks, len(masks))}." if masks else None


def _directory_hint(walk: Walk) -> str | None:
    """Return a hint if the glob matches a directory, judged by the files in it."""
    glob = walk.scope.filters.glob or ""
    if not walk.scope.exists or glob.startswith("!") or glob.endswith(("/", "**")):
        return None
    inside = f"{glob}/**" if "/" in glob else f"**/{glob}/**"
    found = search_again(walk, {"glob": inside}, lambda again: again.files(1))
    if not (found and found.files):
        return None
    return f"The pattern fits a directory, but only files are listed. For the files in it, use {inside}"


def _hidden_by(
    walk: Walk, cause: str, overrides: dict[str, Any], remedy: str, search: Callable[[Walk], Found]
) -> str | None:
    """Report what the same search finds without a filter."""
    examples: list[str] = []

    def noting(again: Walk) -> Found:
        found = search(again)
        examples.extend(again.scope.display(path) for path, _ in found.first)
        return found

    more = search_again(walk, overrides, noting)
    if more and more.files:
        number = "at least " * more.timed_out + counted(more.files, "matching file", "matching files")
        return f"{cause} hid {number} ({some_of(examples, more.files)}). {remedy} to see what is hidden."
    return _may_hide(cause, remedy) if more is None or more.timed_out else None


def _may_hide(cause: str, remedy: str) -> str:
    return f"{cause} may hide matches. {remedy} to be sure."


def search_again(walk: Walk, overrides: dict[str, Any], search: Callable[[Walk], Found]) -> Found | None:
    """Search again briefly, with some filters changed. None if that fails."""
    deadline = min(walk.deadline, time.monotonic() + HINT_TIMEOUT_S)
    try:
        filters = dataclasses.replace(walk.scope.filters, **overrides)
        scope = Scope(walk.call.paths(), filters) if overrides else walk.scope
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
