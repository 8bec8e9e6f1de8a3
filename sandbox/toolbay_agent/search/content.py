"""A page of matching lines.

Each line of context belongs to one match: to the one before it if that reaches it, else to the one after.
A page contains whole matches with their context, so pages that follow each other repeat and lose nothing.
"""

import contextlib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from toolbay_agent.policy import Limits
from toolbay_agent.schema import Data
from toolbay_agent.search import decoded
from toolbay_agent.search.lines import Line, Lines
from toolbay_agent.search.query import Query
from toolbay_agent.search.report import shortened
from toolbay_agent.search.walk import Found, Walk
from toolbay_agent.text.budget import Page, printable
from toolbay_agent.text.encodings import REPLACEMENT

_SEPARATOR = "--"


@dataclass(frozen=True, kw_only=True)
class GrepMatch(Data):
    path: str
    """Relative where it lies under the working directory."""
    line: int
    """Counting from 1."""
    text: str
    """The line without its ending. A long one is cut around the match, with an ellipsis at each cut."""


class Context(NamedTuple):
    before: int
    after: int


@dataclass
class _Group:
    """A match and its context."""

    lines: list[Line] = field(default_factory=list)
    match: Line | None = None
    follows_gap: bool = False


class ContentPage:
    def __init__(self, walk: Walk, query: Query, context: Context) -> None:
        self._walk = walk
        self._query = query
        self._context = context
        self._limits: Limits = walk.call.session.policy
        self._shown: dict[bytes, str] = {}
        self.page = Page(self._limits)
        self.matches: list[GrepMatch] = []
        self.has_more = False
        self.timed_out = False
        self.cut_lines = False
        self.cut_context = False
        self.undecodable: set[bytes] = set()
        """The files that turned out not to be in the encoding that they were searched in."""

    def fill(self, found: Found | None, offset: int, size: int) -> None:
        """Take `size` matches from `offset` on, of the files that were found or else of the one named."""
        paths, skip = self._files(found, offset, size)
        lines = Lines(self._walk, self._query, *self._context)
        if found is None:
            listed = decoded.to_copy(self._walk, self._query)
            if listed.timed_out:
                self.timed_out = True
                return
        with contextlib.closing(lines.of(paths, found.copied if found else paths * listed.files)) as stream:
            for index, group in enumerate(_groups(stream, self._context, starts_late=offset > skip)):
                if index >= skip and (len(self.matches) == size or not self._add(group)):
                    self.has_more = True
                    break
        self.timed_out = lines.timed_out
        self.undecodable |= lines.copies.invalid

    def _files(self, found: Found | None, offset: int, size: int) -> tuple[list[bytes], int]:
        """Return the files that the page and the match after it lie in, and their matches before the page."""
        if found is None:
            return [self._walk.scope.file or b""], offset
        if self._query.multiline:
            # Ripgrep counted matches, and a page counts lines.
            return [path for path, _ in found.first], offset
        paths: list[bytes] = []
        passed = reached = 0
        for path, count in found.first:
            if reached > offset + size:
                break
            reached += count
            if reached <= offset:
                passed = reached
            else:
                paths.append(path)
        return paths, offset - passed

    def _add(self, group: _Group) -> bool:
        assert group.match
        rendered = [self._render(line) for line in group.lines]
        at = group.lines.index(group.match)
        if not self.page.add(*[_SEPARATOR] * group.follows_gap, *(shown for shown, _, _ in rendered)):
            if self.matches:
                return False
            self._add_what_fits([shown for shown, _, _ in rendered], at)
        self.cut_lines |= any(cut for _, _, cut in rendered)
        path, number = self._shown[group.match.path], group.match.number
        self.matches.append(GrepMatch(path=path, line=number, text=rendered[at][1]))
        return True

    def _add_what_fits(self, lines: list[str], at: int) -> None:
        """Add the lines nearest to a match whose context is too large for a page of its own."""
        whole, lines[at] = lines[at], shortened(lines[at], self._limits)
        trial, kept = Page(self._limits), []
        for index in sorted(range(len(lines)), key=lambda index: abs(index - at)):
            if not trial.add(lines[index]):
                break
            kept.append(index)
        self.page.add(*(lines[index] for index in sorted(kept)))
        self.page.lines_left = 0
        self.cut_lines |= whole != lines[at]
        self.cut_context = len(kept) < len(lines)

    def _render(self, line: Line) -> tuple[str, str, bool]:
        """Return the line of output, the text in it, and whether that was cut."""
        if line.path not in self._shown:
            self._shown[line.path] = self._walk.scope.display(line.path)
        text, cut = line.text(self._limits.grep_line_chars)
        if text.count(REPLACEMENT) > line.content.count(REPLACEMENT.encode()):
            self.undecodable.add(line.path)
        mark = ":" if line.is_match else "-"
        return f"{printable(self._shown[line.path])}{mark}{line.number}{mark}{text}", text, cut


def _groups(lines: Iterable[Line], context: Context, *, starts_late: bool) -> Iterator[_Group]:
    """Group each match with its context. `starts_late` if the lines of earlier files were skipped."""
    group = _Group()
    last: Line | None = None
    for line in lines:
        if group.match and (line.is_match or line.path != group.match.path):
            yield group
            group = _Group()
        if not group.lines and any(context):
            group.follows_gap = (last.path, last.number + 1) != line[:2] if last else starts_late
        group.lines.append(last := line)
        if line.is_match:
            group.match = line
        if group.match and line.number >= group.match.number + context.after:
            yield group
            group = _Group()
    if group.match:
        yield group
