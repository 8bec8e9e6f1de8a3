"""Tells a search's caller of the files whose encoding kept them from being searched as text."""

import os
import time

from toolbay_agent.errors import ToolError
from toolbay_agent.files.safe_open import open_regular
from toolbay_agent.search import hints
from toolbay_agent.search.query import Query
from toolbay_agent.search.report import some_of
from toolbay_agent.search.walk import SMALL_TREE_FILES, Found, Walk
from toolbay_agent.text import encodings
from toolbay_agent.text.numbering import counted

_MAX_FILES = 20_000
_SNIFF_TIMEOUT_S = 1.0
_MORE, _NO_MORE = rb"[\x80-\xBF]", rb"(?:[^\x80-\xBF]|$)"
_INVALID_UTF8 = [
    rb"[\xC0\xC1\xF5-\xFF]|\xE0[\x80-\x9F]|\xED[\xA0-\xBF]|\xF0[\x80-\x8F]|\xF4[\x90-\xBF]",
    # A sequence that is too short, and one that is too long.
    rb"(?:[\xC2-\xF4]|[\xE0-\xF4]%s|[\xF0-\xF4]%s{2})%s" % (_MORE, _MORE, _NO_MORE),
    rb"(?:^|[\x00-\x7F]|[\xC2-\xDF]%s|[\xE0-\xEF]%s{2}|[\xF0-\xF4]%s{3})%s" % (_MORE, _MORE, _MORE, _MORE),
]
_UTF16_OR_32 = [rb"(?:[\t -~]\x00){3}|^\xFF\xFE\x00\x00|^\x00\x00\xFE\xFF"]


def notice(walk: Walk, query: Query, found: Found, shown: set[bytes], *, is_empty: bool) -> str | None:
    """Warn of files in another encoding. `shown` has those with an undecodable line in the result."""
    if query.encoding:
        files = _listed(walk, {*found.invalid, *shown})
        return f"Not valid {query.encoding.name}, so matches may be missing: {files}." if files else None
    is_small = found.visited <= SMALL_TREE_FILES
    # Every file is read once more, which a search that found something of plain ASCII is not worth.
    if query.has_non_ascii or (is_empty and (is_small or query.may_match_non_ascii)):
        paths, is_whole = _not_utf8(walk, wide_only=not query.may_match_non_ascii)
        shown = {*shown, *paths}
        if not (shown or is_whole):
            return f"A file that is not UTF-8 may hide matches. {encodings.NAME_IT}"
    if not shown:
        return None
    return f"Not UTF-8, so matches may be missing: {_listed(walk, shown)}. {encodings.NAME_IT}"


def _listed(walk: Walk, paths: set[bytes]) -> str | None:
    names = some_of([walk.scope.display(path) for path in sorted(paths)[:3]], len(paths))
    return f"{counted(len(paths), 'file')} ({names})" if paths else None


def _not_utf8(walk: Walk, *, wide_only: bool) -> tuple[list[bytes], bool]:
    """Return the text files that ripgrep can't decode, and whether that is all of them."""
    patterns = [b"(?-u:%s)" % pattern for pattern in _UTF16_OR_32 + ([] if wide_only else _INVALID_UTF8)]
    found = hints.search_again(
        walk, {}, lambda again: again.containing(patterns, _MAX_FILES, "--text", "--encoding=none")
    )
    if found is None:
        return [], False
    paths: list[bytes] = []
    deadline = time.monotonic() + _SNIFF_TIMEOUT_S
    for path, _ in found.first:
        if time.monotonic() > deadline:
            return paths, False
        real = os.path.join(walk.scope.directory, os.fsdecode(path))
        try:
            with open_regular(real, real) as file:
                head = file.read(encodings.SNIFF_BYTES)
        except (ToolError, OSError):
            continue
        if (encoding := encodings.sniff(head)) is None:
            paths += [path] * encodings.lacks_utf16_bom(head)
        elif encoding.unit_bytes == 4 or (encoding.unit_bytes == 1 and not wide_only):
            paths.append(path)
    return paths, not found.timed_out and found.files <= _MAX_FILES
