"""The `edit` tool."""

import io
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from toolbay_agent.call import Call
from toolbay_agent.definition import PATH, Outcome, Risk, TextChange, Tool, Writes
from toolbay_agent.errors import ErrorCode, ToolError
from toolbay_agent.files import CONTENT, suggestions
from toolbay_agent.files.atomic_write import save
from toolbay_agent.files.locks import locked
from toolbay_agent.files.memory import Headroom
from toolbay_agent.files.read_tracker import ReadTracker
from toolbay_agent.files.safe_open import read_for_change
from toolbay_agent.rules.access import Access
from toolbay_agent.schema import Arguments, Data
from toolbay_agent.text import matching
from toolbay_agent.text.budget import Page, with_notices
from toolbay_agent.text.diffs import Diff
from toolbay_agent.text.document import Document, View
from toolbay_agent.text.encodings import BOM, ENCODING, NAME_IT, lookup, to_bytes, to_text, uses_bare_cr
from toolbay_agent.text.merging import Merger
from toolbay_agent.text.nearest import describe_nearest, describe_outer_newlines
from toolbay_agent.text.numbering import count_lines, counted, looks_numbered, skip_lines
from toolbay_agent.text.placeholders import views_for

_COPIES = 4
"""The most copies of a file's text that searching it, changing it and showing the diff keep at once."""
_NUMBERED_BYTES = 64 * 1024
_LISTED_MATCHES = 20
_DISTINCTIVE_CHARS = 12
"""New text at least this long is unlikely to be in the file by chance."""


@dataclass(frozen=True, kw_only=True)
class EditArguments(Arguments):
    path: str = field(metadata=PATH)
    """The file: absolute, relative to the working directory, or starting with `~`."""
    old_string: str = field(metadata=CONTENT)
    """The text to replace, as it is in the file and without line numbers."""
    new_string: str = field(metadata=CONTENT)
    """The text to put in its place, taken literally. Empty to delete."""
    replace_all: bool = False
    """Replace every occurrence, from first to last. Otherwise there must be exactly one."""
    insert_line: int | None = field(default=None, metadata={"ge": 0, "le": 2**53 - 1})
    """With an empty old_string: add new_string as whole lines after this line. 0 is the file's start."""
    encoding: str | None = field(default=None, metadata=ENCODING)
    """For a file that is not UTF-8 and has no BOM: a Python codec's name, such as `cp1252` or `gbk`."""


@dataclass(frozen=True, kw_only=True)
class EditData(Data):
    path: str
    """The file that was changed, with links resolved; relative where it lies under the working directory."""
    match: Literal["exact", "fuzzy"]
    """`fuzzy` if the text was found only by overlooking line endings, whitespace or lookalike characters."""
    replacements: int
    """How many places were replaced."""
    first_line: int
    """The line on which the first of them, or the inserted text, starts."""
    diff: str
    """The change as a unified diff, cut to the output limits."""


class _Edited(NamedTuple):
    data: bytes
    diff: Diff
    replacements: int
    first_line: int
    summary: str
    tolerance: str | None = None
    notice: str | None = None


def _run(arguments: EditArguments, call: Call) -> Outcome[EditData]:
    path, paths, reads = arguments.path, call.paths(), ReadTracker(call)
    named = lookup(arguments.encoding)
    real = paths.resolve(path, writing=True)
    if actual := suggestions.shown_as(real, paths):
        real = paths.resolve(actual, writing=True)
    with locked(real), Headroom(call.session) as headroom:
        if suggestions.is_missing(real):
            raise suggestions.not_found(path, real, paths, "To create a file, use write.")
        content = read_for_change(real, path, call.session.policy.max_edit_bytes, headroom.require)
        document = Document.load(content, named, path, call.session.masker, headroom.require)
        reads.check(real, path, content)
        del content
        size = len(document.data) + len(arguments.old_string) + len(arguments.new_string)
        document.reserve((_COPIES + bool(document.masked.secrets)) * size)
        if arguments.insert_line is None:
            edited = _replace(arguments, document, call)
        else:
            edited = _insert(arguments, arguments.insert_line, document, call)
        content = document.encode(edited.data)
        # Before saving, so that nothing can fail once the file has changed.
        after = document.changed(content).masked if document.masker else View(edited.data)
        outcome = _report(edited, after, paths.display(real), call)
        call.check()
        save(real, [content], shown=path, defer=call.after_result.append)
        reads.note_written(real, content)
    return outcome


def _insert(arguments: EditArguments, after: int, document: Document, call: Call) -> _Edited:
    if arguments.old_string or arguments.replace_all:
        message = "insert_line replaces nothing, so it goes with an empty old_string and no replace_all."
        raise ToolError(ErrorCode.INVALID_ARGUMENT, message)
    if after > (total := count_lines(document.data)):
        message = f"{arguments.path} has {counted(total, 'line')}, so insert_line must be from 0 to {total}."
        raise ToolError(ErrorCode.INVALID_ARGUMENT, message)
    at = skip_lines(document.data, 0, after)
    new = to_bytes(arguments.new_string).replace(b"\r\n", b"\n")
    lines = counted(count_lines(new) or 1, "line")
    if at and not document.data.endswith(b"\n", 0, at):
        new = b"\n" + new
    elif not new.endswith(b"\n"):
        new += b"\n"
    data, diff, _ = _splice(document, document.plain, [(at, at)], b"", new, call)
    return _Edited(data, diff, 0, after + 1, f"{lines} inserted at line {after + 1}")


def _replace(arguments: EditArguments, document: Document, call: Call) -> _Edited:
    old, new = _as_in_file(to_bytes(arguments.old_string), to_bytes(arguments.new_string), document)
    search = _find(document, old, new, arguments)
    data, diff, count = _splice(document, search.view, search.spans(overlapping=False), old, new, call)
    if data == document.data:
        raise ToolError(ErrorCode.UNCHANGED, f"{arguments.path} already has new_string in that place.")
    first_line = matching.lines_of(search.view.text, search.spans(overlapping=False), 1)[0]
    tolerance = search.tolerance or (
        "line endings" if "\n" in arguments.old_string and b"\n" not in old else None
    )
    return _Edited(
        data, diff, count, first_line, counted(count, "replacement"), tolerance, _crlf_notice(search, count)
    )


def _as_in_file(old: bytes, new: bytes, document: Document) -> tuple[bytes, bytes]:
    bom = BOM.encode()
    if document.encoding.bom and old.startswith(bom) and not document.data.startswith(old):
        old, new = old.removeprefix(bom), new.removeprefix(bom)
    if uses_bare_cr(document.data) and b"\r" not in old:
        old, new = (text.replace(b"\r\n", b"\n").replace(b"\n", b"\r") for text in (old, new))
    return old, new


def _find(document: Document, old: bytes, new: bytes, arguments: EditArguments) -> matching.Search:
    path = arguments.path
    if not old:
        raise ToolError(
            ErrorCode.INVALID_ARGUMENT,
            "old_string is empty. To insert text, put a neighbouring line in both old_string and new_string. "
            "To fill a file or add to its end, use write.",
        )
    if old == new:
        raise ToolError(
            ErrorCode.UNCHANGED, "old_string and new_string are the same, so nothing would change."
        )
    search = next(filter(None, (matching.find(view, old) for view in views_for(document, old))), None)
    if search is None:
        unknown = f"The file is not UTF-8. {NAME_IT} " if document.has_unknown_encoding else ""
        advice = _advice(document.masked, document.masker.data(old), document.masker.data(new))
        raise ToolError(ErrorCode.NO_MATCH, f"old_string was not found in {path}. {unknown}{advice}")
    if arguments.replace_all:
        return search
    lines = matching.lines_of(search.view.text, search.spans(overlapping=True), _LISTED_MATCHES + 1)
    if len(lines) > 1:
        many = len(lines) > _LISTED_MATCHES
        numbers = list(dict.fromkeys(lines[:_LISTED_MATCHES]))
        raise ToolError(
            ErrorCode.AMBIGUOUS_MATCH,
            f"old_string matches {f'more than {_LISTED_MATCHES}' if many else len(lines)} places in {path}, "
            f"on line{'s' * (len(numbers) > 1)} {', '.join(map(str, numbers))}{', …' * many}. "
            "Add surrounding text to single one out, or pass replace_all=true.",
        )
    return search


def _advice(view: View, old: bytes, new: bytes) -> str:
    if not view.text:
        return "The file is empty: use write to fill it."
    if looks_numbered(to_text(old[:_NUMBERED_BYTES])):
        return (
            "It seems to hold the line numbers that read shows. Leave out each number and the tab after it."
        )
    applied = ""
    if len(new.strip()) >= _DISTINCTIVE_CHARS and (found := matching.find(view, new)):
        line = matching.lines_of(view.text, found.spans(overlapping=False), 1)[0]
        applied = f"new_string is already on line {line}, so this edit may have been made before. "
        del found
    nearest = describe_outer_newlines(view, old) or describe_nearest(view.text, old)
    return applied + (nearest or "Nothing is much like it. Read the file again.")


def _splice(
    document: Document, view: View, spans: Iterable[matching.Span], old: bytes, new: bytes, call: Call
) -> tuple[bytes, Diff, int]:
    """Make the change in each span of the view. Return the data, its diff and the number of spans."""
    plain_old, plain_new = old.replace(b"\r\n", b"\n"), new.replace(b"\r\n", b"\n")
    # A change of nothing but line endings is meant, and must not be adapted away.
    if not (keep_endings := plain_old == plain_new):
        old, new = plain_old, plain_new
    max_bytes = call.session.policy.max_edit_bytes
    merger, diff = Merger(document, view), Diff(document.masked, call.session.policy)
    data, result = memoryview(document.data), io.BytesIO()
    size, copied, count = len(data), 0, 0
    for count, (start, end) in enumerate(spans, 1):
        merged = merger.merge(start, end, old, new, keep_endings=keep_endings)
        if view.secrets:
            start, end = view.to_data(start), view.to_data(end)
        diff.replaced(start, end, len(merged))
        if (growth := len(merged) - (end - start)) > 0:
            document.reserve(growth)
        if (size := size + growth) > max_bytes and growth > 0:
            message = (
                f"The edit would make the file larger than {max_bytes} bytes, the most that edit handles."
            )
            raise ToolError(ErrorCode.TOO_LARGE, message)
        result.write(data[copied:start])
        result.write(merged)
        copied = end
        if count % 4096 == 0:
            call.check()
    result.write(data[copied:])
    document.reserve(_COPIES * max(size - len(data), 0))
    return result.getvalue(), diff, count


def _report(edited: _Edited, after: View, shown: str, call: Call) -> Outcome[EditData]:
    page = Page(call.session.policy)
    start = int(page.add(f"Edited {shown}: {edited.summary}."))
    is_whole = edited.diff.render(after, shown, page)
    data = EditData(
        path=shown,
        match="fuzzy" if edited.tolerance else "exact",
        replacements=edited.replacements,
        first_line=edited.first_line,
        diff="".join(f"{line}\n" for line in page.lines[start:]),
    )
    output = with_notices(
        page.text(),
        edited.tolerance and f"Fuzzy match: old_string was found by overlooking {edited.tolerance}.",
        edited.notice,
        None if is_whole else "The diff is cut, but the whole edit was made. Use read to see the rest.",
    )
    return Outcome(output, data, truncated=not is_whole)


def _crlf_notice(search: matching.Search, replacements: int) -> str | None:
    """Report places that `read` shows alike but an exact match skipped, in a file with mixed line endings."""
    text, needle = search.view.text, search.needle
    if search.tolerance or b"\n" not in needle or b"\r" in needle or b"\r\n" not in text:
        return None
    loose = search._replace(haystack=matching.reduced(text))
    if (others := sum(1 for _ in loose.spans(overlapping=False)) - replacements) < 1:
        return None
    return f"Not changed: {counted(others, 'more place')} with the same text but CRLF line endings."


TOOL = Tool(
    name="edit",
    summary="Replace text in a file",
    description=(
        "Replace old_string with new_string in a file, and show the diff. old_string must match exactly one "
        "place unless replace_all is set, so include enough surrounding lines. Copy it as read shows it, "
        "with its indentation and without the line numbers. Differences in line endings, trailing whitespace "
        "and the style of quotes, dashes and spaces are overlooked. Nothing else in the file changes."
    ),
    risk=Risk.WRITE,
    arguments=EditArguments,
    data=EditData,
    example={"path": "src/app.py", "old_string": "retries = 1", "new_string": "retries = 3"},
    run=_run,
    access=Access.READ | Access.WRITE,
    writes=Writes.NAMED_PATHS,
    text_change=lambda arguments: TextChange(arguments.new_string, arguments.old_string),
)
