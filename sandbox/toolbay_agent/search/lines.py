"""The matching lines of files, with their context, in flat memory however long a line is."""

import contextlib
import itertools
import os
import re
from collections.abc import Collection, Generator, Iterator, Sequence
from typing import NamedTuple

from toolbay_agent.processes.capture import batches
from toolbay_agent.search.decoded import BATCH_FILES, Copies
from toolbay_agent.search.query import Query
from toolbay_agent.search.report import ELLIPSIS
from toolbay_agent.search.ripgrep import Ripgrep, require_valid
from toolbay_agent.search.walk import Walk
from toolbay_agent.text.encodings import masked

_FORMAT = (
    *("--threads=1", "--text", "--line-buffered", "--with-filename", "--no-heading", "--line-number"),
    # Ripgrep leaves out the column of some empty matches, so a colon would be ambiguous.
    *("--column", "--field-match-separator=\x01", "--no-context-separator"),
)
_HEADER = rb"\./([^\0]*)\0(\d+)(?:-|(\x01)(?:(\d+)\x01)?)"
_MAX_HEADER_BYTES = 8192
_MAX_CHARACTER_BYTES = 4


class Line(NamedTuple):
    path: bytes
    number: int
    is_match: bool
    content: bytes
    """All of it, or else more than can be shown on each side of `focus`."""
    focus: int
    """The byte of `content` at which the match starts."""

    def text(self, max_chars: int) -> tuple[str, bool]:
        """Return what to show, and whether that was cut."""
        content = self.content.removesuffix(b"\r")
        text = masked(content.decode(errors="surrogateescape"))[0]
        if len(text) <= max_chars:
            return text, False
        focus = len(content[: self.focus].decode(errors="surrogateescape"))
        start = max(min(focus - max_chars // 4, len(text) - max_chars), 0)
        head, tail = ELLIPSIS * (start > 0), ELLIPSIS * (start + max_chars < len(text))
        return head + text[start + len(head) : start + max_chars - len(tail)] + tail, True


class Lines:
    """Searches files one after another, so that their lines come in order."""

    def __init__(self, walk: Walk, query: Query, before: int, after: int) -> None:
        self._walk = walk
        self._query = query
        self._options = [*_FORMAT, f"--before-context={before}", f"--after-context={after}"]
        self.copies = Copies(walk, query)
        self._reach_bytes = (walk.call.session.policy.grep_line_chars + 2) * _MAX_CHARACTER_BYTES
        self.timed_out = False

    def of(self, paths: Sequence[bytes], copied: Collection[bytes]) -> Generator[Line, None, None]:
        """Yield the lines of these files. Closing the generator ends the search."""
        walk = self._walk
        for run, names in self._runs(paths, copied):
            with contextlib.closing(run.chunks()) as chunks:
                for line in parse(chunks, self._reach_bytes, multiline=self._query.multiline):
                    if names:
                        line = line._replace(
                            path=names[run.descriptors.index(int(os.path.basename(line.path)))]
                        )
                    yield line
            if run.timed_out:
                self.timed_out = True
                return
            if run.failed:
                require_valid(walk.call, self._query, None, walk.deadline)

    def _runs(
        self, paths: Sequence[bytes], copied: Collection[bytes]
    ) -> Iterator[tuple[Ripgrep, list[bytes]]]:
        """Yield each run of ripgrep, with the files that it gets copies of."""
        walk = self._walk
        for is_copied, grouped in itertools.groupby(paths, lambda path: path in copied):
            group = list(grouped)
            if is_copied:
                for at in range(0, len(group), BATCH_FILES):
                    yield self.copies.search(names := group[at : at + BATCH_FILES], self._options), names
            else:
                for batch in batches(os.fsdecode(b"./" + path) for path in group):
                    options = [*self._options, *self._query.options, "--", *batch]
                    yield Ripgrep(walk.call, walk.scope.directory, options, walk.deadline), []


def parse(chunks: Iterator[bytes], reach_bytes: int, *, multiline: bool) -> Iterator[Line]:
    """Parse ripgrep's lines. Of each, no more is kept than `reach_bytes` on either side of its match."""
    header = re.compile(_HEADER)
    buffer, position = b"", 0
    continuation = None
    while True:
        found = header.match(buffer, position)
        end = buffer.find(b"\n", found.end()) if found else -1
        if not found or (end < 0 and len(buffer) - position < _MAX_HEADER_BYTES):
            if (chunk := next(chunks, None)) is None:
                return
            buffer, position = buffer[position:][-_MAX_HEADER_BYTES:] + chunk, 0
            continue
        path, number, column = found[1], int(found[2]), int(found[4] or 1) - 1
        # Every line of a match that spans several comes with the column that it has in the first.
        continues, continuation = (path, number, column) == continuation, (path, number + 1, column)
        if multiline and continues:
            column = 0
        focus = min(column, reach_bytes)
        # Relative to the buffer, and so below zero once it has moved on.
        first, last = found.end() + column - focus, found.end() + column + reach_bytes
        content = b""
        while end < 0:
            content += buffer[max(first, 0) : max(last, 0)]
            first, last = first - len(buffer), last - len(buffer)
            if (chunk := next(chunks, None)) is None:
                return
            buffer, end = chunk, chunk.find(b"\n")
        content += buffer[max(first, 0) : max(min(last, end), 0)]
        position = end + 1
        yield Line(path, number, found[3] is not None, content, focus)
