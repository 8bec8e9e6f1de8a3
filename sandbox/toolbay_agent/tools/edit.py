"""The `edit` tool."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Literal

from toolbay_agent.call import Call
from toolbay_agent.definition import PATH, Arguments, Data, Outcome, Risk, Tool
from toolbay_agent.errors import ErrorCode, ToolError
from toolbay_agent.files import CONTENT, names
from toolbay_agent.files.ledger import Ledger
from toolbay_agent.files.locking import locked
from toolbay_agent.files.opening import read_for_change
from toolbay_agent.files.saving import save
from toolbay_agent.rules.access import Access
from toolbay_agent.text import matching
from toolbay_agent.text.budget import Page, with_notices
from toolbay_agent.text.diffs import Diff
from toolbay_agent.text.encodings import BOM, Document, uses_bare_cr
from toolbay_agent.text.nearest import describe_nearest, describe_outer_newlines
from toolbay_agent.text.numbering import counted, looks_numbered
from toolbay_agent.text.splicing import Splice

_LISTED_MATCHES = 20
_TELLING_CHARS = 12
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


def _run(arguments: EditArguments, call: Call) -> Outcome[EditData]:
    path, paths, ledger = arguments.path, call.paths(), Ledger(call)
    real = paths.resolve(path, writing=True)
    if meant := names.shown_as(real, paths):
        real = paths.resolve(meant, writing=True)
    with locked(real):
        if names.is_missing(real):
            raise names.not_found(path, real, paths, "To create a file, use write.")
        content = read_for_change(real, path, call.session.policy.max_edit_bytes)
        document = Document.require(content, path)
        ledger.check(real, path, content)
        del content
        if arguments.insert_line is not None:
            return _insert(arguments, arguments.insert_line, document, real, call)
        old, new = _as_in_file(arguments.old_string, arguments.new_string, document)
        search = _find(document.text, old, new, arguments)
        if "\n" in arguments.old_string and "\n" not in old:
            search = search._replace(tolerance=search.tolerance or "line endings")
        diff = Diff(document.text, call.session.policy)
        # A change of nothing but line endings is meant, and must not be adapted away.
        only_endings = old.replace("\r\n", "\n") == new.replace("\r\n", "\n")
        splice = Splice(document, new, path, keep_endings=only_endings)
        replacements = _replace(splice, search.spans(overlapping=False), len(search.text), diff, call)
        if (text := splice.text()) == document.text:
            raise ToolError(ErrorCode.UNCHANGED, f"{path} already has new_string in that place.")
        _save(document.encode(text), real, path, call)
    return _report(search, replacements, diff, text, paths.display(real), call)


def _save(content: bytes, real: str, path: str, call: Call) -> None:
    call.check()
    save(real, [content], shown=path)
    Ledger(call).note_written(real, content)


def _insert(
    arguments: EditArguments, after: int, document: Document, real: str, call: Call
) -> Outcome[EditData]:
    if arguments.old_string or arguments.replace_all:
        message = "insert_line replaces nothing, so it goes with an empty old_string and no replace_all."
        raise ToolError(ErrorCode.INVALID_ARGUMENT, message)
    at = _end_of_line(document.text, after, arguments.path)
    new = arguments.new_string
    lines = new.removesuffix("\n").count("\n") + 1
    if at and document.text[at - 1] != "\n":
        new = f"\n{new}"
    elif not new.endswith("\n"):
        new += "\n"
    splice, diff = Splice(document, new, arguments.path), Diff(document.text, call.session.policy)
    _replace(splice, [(at, at)], len(document.text), diff, call)
    _save(document.encode(text := splice.text()), real, arguments.path, call)
    shown = call.paths().display(real)
    heading = f"Edited {shown}: {counted(lines, 'line')} inserted at line {after + 1}."
    page, shown_diff, cut = _render(heading, diff, text, shown, call)
    data = EditData(path=shown, match="exact", replacements=0, first_line=after + 1, diff=shown_diff)
    return Outcome(with_notices(page, cut), data, truncated=cut is not None)


def _end_of_line(text: str, number: int, path: str) -> int:
    total = text.count("\n") + (text[-1:] not in ("", "\n"))
    if number > total:
        message = f"{path} has {counted(total, 'line')}, so insert_line must be from 0 to {total}."
        raise ToolError(ErrorCode.INVALID_ARGUMENT, message)
    offset = 0
    for _ in range(number):
        offset = text.find("\n", offset) + 1 or len(text)
    return offset


def _as_in_file(old: str, new: str, document: Document) -> tuple[str, str]:
    if document.encoding.bom and old.startswith(BOM):
        old, new = old[1:], new.removeprefix(BOM)
    if uses_bare_cr(document.text) and "\r" not in old:
        old, new = (text.replace("\r\n", "\n").replace("\n", "\r") for text in (old, new))
    return old, new


def _find(text: str, old: str, new: str, arguments: EditArguments) -> matching.Search:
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
    if (search := matching.find(text, old)) is None:
        raise ToolError(ErrorCode.NO_MATCH, f"old_string was not found in {path}. {_advice(text, old, new)}")
    if arguments.replace_all:
        return search
    lines = matching.lines_of(text, search.spans(overlapping=True), _LISTED_MATCHES + 1)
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


def _advice(text: str, old: str, new: str) -> str:
    if not text:
        return "The file is empty: use write to fill it."
    if looks_numbered(old):
        return (
            "It seems to hold the line numbers that read shows. Leave out each number and the tab after it."
        )
    applied = ""
    if len(new.strip()) >= _TELLING_CHARS and (found := matching.find(text, new)):
        line = matching.lines_of(text, found.spans(overlapping=False), 1)[0]
        applied = f"new_string is already on line {line}, so this edit may have been made before. "
    nearest = describe_outer_newlines(text, old) or describe_nearest(text, old)
    return applied + (nearest or "Nothing is much like it. Read the file again.")


def _replace(splice: Splice, spans: Iterable[matching.Span], size: int, diff: Diff, call: Call) -> int:
    max_bytes = call.session.policy.max_edit_bytes
    count = 0
    for start, end, new_length in splice.replace(spans):
        diff.replaced(start, end, new_length)
        size += new_length - (end - start)
        if size > max_bytes:
            message = (
                f"The edit would make the file larger than {max_bytes} bytes, the most that edit handles."
            )
            raise ToolError(ErrorCode.TOO_LARGE, message)
        count += 1
        if count % 4096 == 0:
            call.check()
    return count


def _report(
    search: matching.Search, replacements: int, diff: Diff, text: str, shown: str, call: Call
) -> Outcome[EditData]:
    heading = f"Edited {shown}: {counted(replacements, 'replacement')}."
    page, shown_diff, cut = _render(heading, diff, text, shown, call)
    data = EditData(
        path=shown,
        match="fuzzy" if search.tolerance else "exact",
        replacements=replacements,
        first_line=matching.lines_of(search.text, search.spans(overlapping=False), 1)[0],
        diff=shown_diff,
    )
    output = with_notices(
        page,
        search.tolerance and f"Fuzzy match: old_string was found by overlooking {search.tolerance}.",
        _left_alone(search, replacements),
        cut,
    )
    return Outcome(output, data, truncated=cut is not None)


def _render(heading: str, diff: Diff, text: str, shown: str, call: Call) -> tuple[str, str, str | None]:
    """The heading with the diff, the diff alone, and a notice if it was cut."""
    page = Page(call.session.policy)
    start = int(page.add(heading))
    is_whole = diff.render(text, shown, page)
    cut = None if is_whole else "The diff is cut, but the whole edit was made. Use read to see the rest."
    return page.text(), "".join(f"{line}\n" for line in page.lines[start:]), cut


def _left_alone(search: matching.Search, replacements: int) -> str | None:
    """In a file with mixed line endings, `read` shows places alike that an exact match tells apart."""
    if search.tolerance or "\n" not in search.needle or "\r" in search.needle or "\r\n" not in search.text:
        return None
    others = search.text.replace("\r\n", "\n").count(search.needle) - replacements
    if others < 1:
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
)
