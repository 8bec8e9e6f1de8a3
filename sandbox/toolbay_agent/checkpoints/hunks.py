"""The hunks of a unified diff. `difflib` alone can take minutes, so it is given only short stretches."""

from collections import Counter
from collections.abc import Callable, Iterator
from difflib import SequenceMatcher
from typing import NamedTuple

from toolbay_agent.text.alignment import longest_rising
from toolbay_agent.text.hunk_format import CONTEXT_LINES, NO_NEWLINE, hunk_header

_MAX_COMPARED_PAIRS = 40_000
_MAX_ROUNDS = 8


class _Span(NamedTuple):
    """A range of lines in the old text, and the range in the new text that replaces it."""

    old_start: int
    old_end: int
    new_start: int
    new_end: int


def hunks(old: list[str], new: list[str], check: Callable[[], None]) -> Iterator[list[_Span]]:
    """Yield the differences that make up each hunk. Lines are given with their ends."""
    group: list[_Span] = []
    for span in _differences(old, new, _Span(0, len(old), 0, len(new)), _MAX_ROUNDS, check):
        if group and span.old_start - group[-1].old_end > 2 * CONTEXT_LINES:
            yield group
            group = []
        group.append(span)
    if group:
        yield group


def _differences(
    old: list[str], new: list[str], span: _Span, rounds: int, check: Callable[[], None]
) -> Iterator[_Span]:
    check()
    start, end, new_start, new_end = span
    while start < end and new_start < new_end and old[start] == new[new_start]:
        start, new_start = start + 1, new_start + 1
    while start < end and new_start < new_end and old[end - 1] == new[new_end - 1]:
        end, new_end = end - 1, new_end - 1
    before, after = old[start:end], new[new_start:new_end]
    if 1 < len(before) * len(after) <= _MAX_COMPARED_PAIRS:
        for tag, first, last, new_first, new_last in SequenceMatcher(None, before, after).get_opcodes():
            if tag != "equal":
                yield _Span(start + first, start + last, new_start + new_first, new_start + new_last)
    elif rounds and before and after and (anchors := _anchors(before, after)):
        at = new_at = 0
        for anchor, new_anchor in [*anchors, (len(before), len(after))]:
            if at < anchor or new_at < new_anchor:
                between = _Span(start + at, start + anchor, new_start + new_at, new_start + new_anchor)
                yield from _differences(old, new, between, rounds - 1, check)
            at, new_at = anchor + 1, new_anchor + 1
    elif before or after:
        yield _Span(start, end, new_start, new_end)


def _anchors(old: list[str], new: list[str]) -> list[tuple[int, int]]:
    """Find the longest series of lines that each text has once, and both in the same order."""
    in_old, in_new = Counter(old), Counter(new)
    places = {line: at for at, line in enumerate(new) if in_new[line] == 1 == in_old[line]}
    pairs = [(at, places[line]) for at, line in enumerate(old) if line in places]
    return longest_rising(pairs)


def format_hunk(old: list[str], new: list[str], spans: list[_Span]) -> str:
    leading = min(spans[0].old_start, CONTEXT_LINES)
    trailing = min(len(old) - spans[-1].old_end, CONTEXT_LINES)
    at, end = spans[0].old_start - leading, spans[-1].old_end + trailing
    new_start, new_end = spans[0].new_start - leading, spans[-1].new_end + trailing
    parts = [hunk_header(at, end - at, new_start, new_end - new_start), "\n"]
    for span in spans:
        parts += _marked(" ", old[at : span.old_start])
        parts += _marked("-", old[span.old_start : span.old_end])
        parts += _marked("+", new[span.new_start : span.new_end])
        at = span.old_end
    return "".join(parts + _marked(" ", old[at:end]))


def _marked(mark: str, lines: list[str]) -> list[str]:
    return [mark + line if line[-1] == "\n" else f"{mark}{line}\n{NO_NEWLINE}\n" for line in lines]
