"""Reaching any line of a text file of any size, in flat memory and with its secrets masked."""

import bisect
from array import array
from collections.abc import Callable, Iterator
from typing import NamedTuple

from toolbay_agent.files.safe_open import CHUNK_BYTES, OpenFile
from toolbay_agent.text.decoding import masked_text
from toolbay_agent.text.encodings import Encoding
from toolbay_agent.text.masking import Masker


class Line(NamedTuple):
    text: str
    """Without its end, and possibly cut short."""
    ending: str
    """Empty for a last line without one, and for a line that was cut."""


class LineReader:
    """Reads the first `size` bytes of a file, so that reading a growing log still ends."""

    def __init__(
        self, file: OpenFile, size: int, encoding: Encoding, masker: Masker, check: Callable[[], None]
    ) -> None:
        self._masker = masker
        self._file = file
        self._size = size
        self._encoding = encoding
        self._check = check
        self._start = len(encoding.bom)
        self._uncounted = self._chunks(self._start)
        self._ends_before = array("q", [0])
        """For each chunk counted so far, and the one after, the line ends that come before it."""

    def count(self) -> int:
        """Count the lines. This reads the whole file."""
        while self._count_chunk():
            pass
        last = b"".join(self._chunks(max(self._size - self._encoding.unit_bytes, self._start)))
        ended = last == self._encoding.newline and self._size % self._encoding.unit_bytes == 0
        return self._ends_before[-1] + (bool(last) and not ended)

    def offset_of(self, number: int) -> int | None:
        """Find where a line starts, reading no further. Return None if the file has no such line."""
        ends = number - 1
        while self._ends_before[-1] < ends:
            if not self._count_chunk():
                return None
        offset = self._start
        if ends:
            index = bisect.bisect_left(self._ends_before, ends) - 1
            offset += index * CHUNK_BYTES
            offset += self._after_line_ends(next(self._chunks(offset), b""), ends - self._ends_before[index])
        return offset if offset < self._size else None

    def lines(self, offset: int, skipped_chars: int, max_chars: int) -> Iterator[Line]:
        """Yield the lines from an offset on, skipping `skipped_chars` characters of the first.

        A line that is longer than `max_chars` may be cut, to no less than that, and is then the last.
        """
        pending = ""
        for text in self._decoded(offset):
            if skipped_chars:
                newline = text.find("\n", 0, skipped_chars)
                skipped = min(skipped_chars, len(text)) if newline < 0 else newline
                skipped_chars = skipped_chars - skipped if newline < 0 else 0
                text = text[skipped:]
            pending += text
            start = 0
            while (end := pending.find("\n", start)) >= 0:
                ending = "\r\n" if pending.endswith("\r", start, end) else "\n"
                yield Line(pending[start : end + 1 - len(ending)], ending)
                start = end + 1
            pending = pending[start:]
            if len(pending) > max_chars + 1:
                break
        if pending:
            yield Line(pending, "")

    def rest(self, offset: int, max_bytes: int) -> str | None:
        """Read all the text from an offset on, or return None if it is over `max_bytes`."""
        return "".join(self._decoded(offset)) if self._size - offset <= max_bytes else None

    def _chunks(self, offset: int) -> Iterator[bytes]:
        return self._file.chunks(offset, self._size, self._check)

    def _decoded(self, offset: int) -> Iterator[str]:
        """Yield the masked text from the start of a line on."""
        # A secret may start on an earlier line, and so may the state of a codec.
        start = max(offset - 4 * self._masker.max_length, self._start)
        start = self._start if self._encoding.is_stateful else start
        ends = sum(map(self._count_ends, self._file.chunks(start, offset, self._check)))
        for text in masked_text(self._chunks(start), self._encoding, self._masker):
            if ends:
                ends -= (count := min(text.count("\n"), ends))
                text = "" if ends else text.split("\n", count)[-1]
            yield text

    def _count_chunk(self) -> bool:
        if (chunk := next(self._uncounted, None)) is None:
            return False
        self._ends_before.append(self._ends_before[-1] + self._count_ends(chunk))
        return True

    def _count_ends(self, chunk: bytes) -> int:
        if len(newline := self._encoding.newline) == 1:
            return chunk.count(newline) if newline in chunk else 0
        return chunk.decode(self._encoding.codec, "replace").count("\n")

    def _after_line_ends(self, chunk: bytes, ends: int) -> int:
        newline = self._encoding.newline
        at = -1
        while ends and (at := chunk.find(newline, at + 1)) >= 0:
            # In UTF-16 the same bytes can also be halves of two other characters.
            ends -= at % len(newline) == 0
        return at + len(newline)
