"""Applying hunks to a file's content. Whatever a hunk does not change keeps its bytes."""

import io
from collections.abc import Callable, Sequence
from typing import NamedTuple

from toolbay_agent.errors import ErrorCode, ToolError
from toolbay_agent.patches.changes import FileChange, HunkLine
from toolbay_agent.patches.placement import Place, Placer
from toolbay_agent.text.alignment import Pair
from toolbay_agent.text.document import Document, View
from toolbay_agent.text.encodings import BOM, to_bytes
from toolbay_agent.text.merging import Merger
from toolbay_agent.text.numbering import skip_lines, without_end
from toolbay_agent.text.placeholders import views_for

_COPIES = 4
"""The most copies of a file's text that placing hunks and applying them keep in memory at once."""


class Patched(NamedTuple):
    content: bytes
    moved_hunks: int
    """Hunks that were found elsewhere than at their line numbers."""
    fuzzy_hunks: int


def apply_hunks(document: Document, change: FileChange, check: Callable[[], None]) -> Patched:
    patch_chars = sum(len(line.text) for hunk in change.hunks for line in hunk.lines)
    document.reserve(_COPIES * (len(document.data) + patch_chars))
    if document.encoding.bom and _sees_bom(change, document):
        document = document.with_bom_as_text()
    view, places = _place(document, change, check)
    merger, data, result = Merger(document, view), document.data, io.BytesIO()
    copied = offset = line = 0
    for place in places:
        check()
        changed = [index for index, (mark, _) in enumerate(place.hunk.lines) if mark != " "]
        if not changed:
            continue
        # Without the context around it, which the next hunk may share.
        core = place.hunk.lines[changed[0] : changed[-1] + 1]
        start = skip_lines(view.text, offset, place.start + changed[0] - line)
        count = sum(mark != "+" for mark, _ in core)
        offset, line = skip_lines(view.text, start, count), place.start + changed[0] + count
        keep_endings = _knows_endings(place, view, start, changed[0], by_git=change.old_blob is not None)
        merged = _merge(merger, view, start, offset, core, keep_endings=keep_endings)
        _extend(result, memoryview(data)[copied : view.to_data(start)], data)
        _extend(result, merged, data)
        copied = view.to_data(offset)
    _extend(result, memoryview(data)[copied:], data)
    patched = result.getvalue()
    says_ending = any(not line.text.endswith("\n") for hunk in change.hunks for line in hunk.lines)
    if (
        data
        and copied == len(data)
        and not data.endswith(b"\n")
        and not says_ending
        and patched.endswith(b"\n")
    ):
        patched = patched[:-2] if patched.endswith(b"\r\n") else patched[:-1]
    return Patched(
        document.encode(patched),
        moved_hunks=sum(place.hunk.position not in (None, place.start) for place in places),
        fuzzy_hunks=sum(place.is_fuzzy for place in places),
    )


def _sees_bom(change: FileChange, document: Document) -> bool:
    """Whether the patch, like git, counts the BOM as part of the first line, and may remove or move it."""
    first, by_git = change.hunks[0], change.old_blob is not None
    if old := first.side("-"):
        return old[0].startswith(BOM) and (by_git or not document.data.startswith(BOM.encode()))
    return first.position == 0 and by_git


def _place(document: Document, change: FileChange, check: Callable[[], None]) -> tuple[View, list[Place]]:
    """Return the view that the hunks were made from, and their places in it."""
    old = (to_bytes(line) for hunk in change.hunks for line in hunk.side("-")) if document.masker else ()
    *likelier, last = views_for(document, b"".join(old))
    for view in likelier:
        try:
            return view, Placer(document, view, change.hunks, check).places()
        except ToolError as error:
            if error.code is not ErrorCode.NO_MATCH:
                raise
    return last, Placer(document, last, change.hunks, check).places()


def _knows_endings(place: Place, view: View, start: int, lines_above: int, *, by_git: bool) -> bool:
    """Whether the hunk's line endings are meant: it has those of the file, or the file has none."""
    text, old = view.text, place.hunk.side("-")
    for _ in range(lines_above):
        start = text.rfind(b"\n", 0, max(start - 1, 0)) + 1
    for line in old:
        end = skip_lines(text, start, 1)
        ending = "\r\n" if text.endswith(b"\r\n", start, end) else "\n" * text.endswith(b"\n", start, end)
        if line[len(without_end(line)) :] != ending:
            return False
        start = end
    return by_git or any(line.endswith("\n") for line in old) or b"\n" not in text


def _merge(
    merger: Merger, view: View, start: int, end: int, core: Sequence[HunkLine], *, keep_endings: bool
) -> bytes:
    old: list[bytes] = []
    new: list[bytes] = []
    same: list[Pair] = []
    for mark, text in core:
        line = to_bytes(text if keep_endings or not text.endswith("\n") else without_end(text) + "\n")
        if mark == " ":
            same.append((len(old), len(new)))
        for side in (old, new) if mark == " " else (old if mark == "-" else new,):
            if side and not side[-1].endswith(b"\n"):
                side[-1] += b"\n"
            side.append(line)
    # Both must have the same lines, whatever the patch says about the end of the file's last one.
    if old and not view.text.endswith(b"\n", start, end):
        old[-1] = old[-1].removesuffix(b"\n")
    elif old and not old[-1].endswith(b"\n"):
        old[-1] += b"\n"
    return merger.merge(start, end, b"".join(old), b"".join(new), keep_endings=keep_endings, same=same)


def _extend(result: io.BytesIO, lines: bytes | memoryview, data: bytes) -> None:
    """Append lines to the result, first ending its last line if that has no line end."""
    if lines and result.tell() and bytes(result.getbuffer()[-1:]) != b"\n":
        result.write(b"\r\n" if data.endswith(b"\r\n", 0, data.rfind(b"\n") + 1) else b"\n")
    result.write(lines)
