"""Chooses the lines that show why a call matched."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from toolbay.calls.recall.history import Part, PastCall, passages
from toolbay.calls.recall.index import Place
from toolbay.calls.recall.tokenizer import Clause, place_of, spaced_terms
from toolbay_agent.text.budget import first_bytes, size_of
from toolbay_agent.text.numbering import numbered

MAX_LINES = 8

_MAX_PASSAGES = 3
_MAX_LINE_BYTES, _MIN_LINE_BYTES = 300, 30
_MARKS_BYTES = size_of(numbered(1, "……\n"))


class _Line(NamedTuple):
    number: int
    text: str
    clause: Clause | None = None
    """The highest-weighted clause that it matches."""
    score: float = 0
    focus: int = 0
    """The offset of that match."""


@dataclass(frozen=True)
class Excerpt:
    part: Part
    lines: list[_Line]
    """The most relevant first."""

    def within(self, max_bytes: int, max_lines: int) -> list[str]:
        """Format the lines that fit, in order, numbered as `output` numbers them."""
        shown: dict[int, str] = {}
        for line in self.lines:
            room = min(max_bytes - _MARKS_BYTES, _MAX_LINE_BYTES)
            if len(shown) == min(max_lines, MAX_LINES) or room < min(size_of(line.text), _MIN_LINE_BYTES):
                break
            if line.number not in shown:
                shown[line.number] = numbered(line.number, _clipped(line, room))
                max_bytes -= size_of(shown[line.number]) + 1
        return [shown[number] for number in sorted(shown)]


def excerpt_of(call: PastCall, places: list[Place], weights: dict[Clause, float]) -> Excerpt:
    """Choose a call's excerpt. `places` are the matching passages, best first."""
    part = places[0].part
    if part is Part.ARGUMENTS:
        in_headline = spaced_terms(call.headline)
        lines = _matching(call, part, places, weights)
        if any(line.clause and not line.clause.strength_in(in_headline) for line in lines):
            return Excerpt(part, lines)
    if lines := _matching(call, Part.RESULT, places, weights):
        return Excerpt(Part.RESULT, lines)
    # The headline shows the match. How a command went is at the end of its output.
    every = [_Line(*it) for it in enumerate(call.output.removesuffix("\n").split("\n"), 1) if it[1].strip()]
    return Excerpt(Part.RESULT, (every[::-1] if call.tool == "bash" else every)[: MAX_LINES // 2])


def _matching(call: PastCall, part: Part, places: list[Place], weights: dict[Clause, float]) -> list[_Line]:
    """List the lines that match, and then their neighbours."""
    numbers = [place.number for place in places if place.part is part][:_MAX_PASSAGES]
    lines = list(_lines(call.text(part), numbers))
    scored = {text: _scored(text, weights) for text in {line.text for line in lines}}
    found = [_Line(line.number, line.text, *scored[line.text]) for line in lines if scored[line.text][0]]
    found.sort(key=lambda line: (-line.score, line.number))
    found = [
        line._replace(focus=place_of(line.text, line.clause))
        for line in found[:MAX_LINES]
        if line.clause and line.score * 2 >= found[0].score
    ]
    by_number = {line.number: line for line in lines}
    near = (by_number.get(line.number + step) for line in found[:2] for step in (1, -1))
    return [*found, *(line for line in near if line)]


def _lines(text: str, numbers: list[int]) -> Iterator[_Line]:
    for number, (start, end) in zip(range(max(numbers, default=-1) + 1), passages(text), strict=False):
        if number in numbers:
            pieces = text[start:end].split("\n")
            if start and text[start - 1] != "\n":
                pieces[0] = f"…{pieces[0]}"
            if pieces[-1] and text[end : end + 1] not in ("", "\n"):
                pieces[-1] += "…"
            first = text.count("\n", 0, start) + 1
            yield from (_Line(*it) for it in enumerate(pieces, first) if it[1].strip())


def _scored(text: str, weights: dict[Clause, float]) -> tuple[Clause | None, float]:
    spaced = spaced_terms(text)
    scores = {clause: weight * clause.strength_in(spaced) for clause, weight in weights.items()}
    best = max(scores, key=scores.__getitem__)
    return best if scores[best] else None, sum(scores.values())


def _clipped(line: _Line, max_bytes: int) -> str:
    text = line.text
    if size_of(text) <= max_bytes:
        return text
    start = max(line.focus - max_bytes // 8, 0)
    kept = first_bytes(text[start:], max_bytes)
    return "…" * bool(start) + kept + "…" * (start + len(kept) < len(text))
