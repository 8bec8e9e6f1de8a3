"""The `*** Begin Patch` format of OpenAI's models."""

import re

from toolbay_agent.patches.changes import Batch, FileChange, Hunk, invalid, is_hunk_line

_BEGIN = "*** Begin Patch"
_END = "*** End Patch"
_END_OF_FILE = "*** End of File"
_MOVE = "*** Move to:"
_FILE = r"\*\*\* (Add|Update|Delete) File:(.*)"
_LINE_NUMBERS = r"-(\d{1,18})(?:,\d+)? \+\d+(?:,\d+)?(?: @@.*)?"


def parse(lines: list[str]) -> list[Batch]:
    """Parse an envelope. Each change is a batch of its own, since it sees what those before it did."""
    batches = []
    is_open = False
    index = 0
    while index < len(lines):
        line = lines[index].rstrip()
        if header := re.fullmatch(_FILE, line):
            end = _section_end(lines, index + 1)
            batches.append([_change(header[1], lines, index, end, header[2].strip())])
            index = end
            continue
        if line in (_BEGIN, _END):
            is_open = line == _BEGIN
        elif is_open and line:
            raise invalid(lines, index, "expected `*** Add File:`, `*** Update File:` or `*** Delete File:`.")
        index += 1
    if is_open:
        raise invalid(
            lines, len(lines) - 1, f"`{_END}` does not follow, so the patch may have been cut short."
        )
    return batches


def _section_end(lines: list[str], index: int) -> int:
    while index < len(lines) and not (
        lines[index].rstrip() == _END or lines[index].startswith("```") or re.match(_FILE, lines[index])
    ):
        index += 1
    return index


def _change(action: str, lines: list[str], start: int, end: int, path: str) -> FileChange:
    if not path:
        raise invalid(lines, start, "the path is missing.")
    while not lines[end - 1].removesuffix("\r"):
        end -= 1
    body = range(start + 1, end)
    if action == "Add":
        return FileChange(None, path, [_whole_file(lines, body, "+")])
    if action == "Delete":
        return FileChange(path, None, [_whole_file(lines, body, "-")] if body else [])
    target = path
    if body and lines[body[0]].startswith(_MOVE):
        if not (target := lines[body[0]].removeprefix(_MOVE).strip()):
            raise invalid(lines, body[0], "the path is missing.")
        body = body[1:]
    hunks = _hunks(lines, body)
    if not hunks and target == path:
        raise invalid(lines, start, "no hunk follows.")
    return FileChange(path, target, hunks)


def _whole_file(lines: list[str], body: range, mark: str) -> Hunk:
    hunk = Hunk(position=0)
    for index in body:
        line = lines[index]
        if line.rstrip() == _END_OF_FILE or (line.startswith("@@") and not hunk.lines):
            continue
        if line and not line.startswith((mark, "\\ ")):
            raise invalid(lines, index, f"each line of this file must start with `{mark}`.")
        hunk.add(line or mark)
    return hunk


def _hunks(lines: list[str], body: range) -> list[Hunk]:
    hunks = [Hunk()]
    for index in body:
        line = lines[index]
        if line.startswith("@@"):
            if hunks[-1].lines:
                hunks.append(Hunk())
            _take_heading(hunks[-1], line[2:].strip())
        elif line.rstrip() == _END_OF_FILE:
            hunks[-1].at_end = True
            hunks.append(Hunk())
        elif not is_hunk_line(line):
            raise invalid(lines, index, "each line of a hunk must start with a space, `-` or `+`.")
        elif (line and not hunks[-1].lines) or (hunks[-1].lines and not _is_spacer(lines, index, body.stop)):
            hunks[-1].add(line)
    return [hunk for hunk in hunks if hunk.lines]


def _is_spacer(lines: list[str], index: int, end: int) -> bool:
    """Whether this is an empty line between two hunks."""
    return not lines[index] and index + 1 < end and lines[index + 1].startswith("@@")


def _take_heading(hunk: Hunk, heading: str) -> None:
    if numbers := re.fullmatch(_LINE_NUMBERS, heading):
        hunk.position = max(int(numbers[1]) - (f"-{numbers[1]},0 " not in heading), 0)
    elif anchor := heading.removesuffix("@@").strip():
        hunk.anchors.append(anchor)
