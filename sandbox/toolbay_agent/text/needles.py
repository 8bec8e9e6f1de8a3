"""Finds any of many byte strings in one pass. A regex of them would be slow to compile, and slow to run."""

import bisect
import heapq
import itertools
import sys
from collections.abc import Iterable, Iterator
from typing import Literal

_FEW = 12
"""So many calls of `bytes.find` cost about as much as one pass over the words of a text."""
_WORDS: dict[int, Literal["Q", "I"]] = {8: "Q", 4: "I"}
"""The formats of machine words by their size, the largest first."""
_HEAD_BYTES = 2 * max(_WORDS) - 1


class Needles:
    """A set of byte strings, none of them empty, to search for."""

    def __init__(self, needles: Iterable[bytes]) -> None:
        self._sorted = rest = sorted(needles)
        self.shortest = min(map(len, rest), default=0)
        self.longest = max(map(len, rest), default=0)
        self._indexes: list[_Index] = []
        for width in _WORDS:
            if len(rest) > _FEW and (long := [needle for needle in rest if len(needle) >= 2 * width - 1]):
                self._indexes.append(_Index(long, width))
                rest = [needle for needle in rest if len(needle) < 2 * width - 1]
        self._few = rest

    def may_be_in(self, data: bytes) -> bool:
        """Whether `find` is worth its cost. Most texts have no needle, and this tells so at little cost."""
        for index in self._indexes:
            if index.has_word_of(data):
                return True
        return any(map(data.__contains__, self._few))

    def find(self, data: bytes) -> Iterator[tuple[int, bytes]]:
        """Yield each occurrence with its offset, overlapping ones too: by offset, then the longest first."""
        searches = [_occurrences(data, needle) for needle in self._few if needle in data]
        searches += [index.find(data) for index in self._indexes]
        if len(searches) < 2:
            return itertools.chain(*searches)
        return heapq.merge(*searches, key=lambda found: (found[0], -len(found[1])))

    def unfinished(self, data: bytes) -> Iterator[tuple[int, bytes]]:
        """Yield each needle that the data ends in the middle of, with its offset, in order."""
        offset = max(len(data) - self.longest, 0)
        tail = data[offset:]
        starts = set(range(max(len(tail) - _HEAD_BYTES, 0), len(tail)))
        starts.update(at for needle in self._few for at, _ in _occurrences(tail, needle[:_HEAD_BYTES]))
        starts.update(at for index in self._indexes for at in index.starts(tail))
        for start in sorted(starts):
            begun = tail[start:]
            for place in range(bisect.bisect_right(self._sorted, begun), len(self._sorted)):
                if not self._sorted[place].startswith(begun):
                    break
                yield offset + start, self._sorted[place]


class _Index:
    """Looks up each aligned word of a text: a needle of `2 * width - 1` bytes covers one, wherever it is."""

    def __init__(self, needles: list[bytes], width: int) -> None:
        self._needles = needles
        self._width = width
        self._longest = max(map(len, needles))
        self._heads = {needle[: 2 * width - 1] for needle in needles}
        self._words = {
            int.from_bytes(head[at : at + width], sys.byteorder)
            for head in self._heads
            for at in range(width)
        }
        self._prefixes: dict[bytes, bytes] = {}
        """For a needle that starts with others, the longest of them."""
        for before, needle in itertools.pairwise(needles):
            if prefix := next(self._chain(before, needle), None):
                self._prefixes[needle] = prefix

    def find(self, data: bytes) -> Iterator[tuple[int, bytes]]:
        for start in self.starts(data):
            window = data[start : start + self._longest]
            if after := bisect.bisect_right(self._needles, window):
                yield from ((start, found) for found in self._chain(self._needles[after - 1], window))

    def has_word_of(self, data: bytes) -> bool:
        return not self._words.isdisjoint(self._words_of(data))

    def starts(self, data: bytes) -> Iterator[int]:
        """Yield the offsets at which the first `2 * width - 1` bytes of some needle are."""
        width, words = self._width, self._words_of(data)
        for at in itertools.compress(range(0, len(data), width), map(self._words.__contains__, words)):
            for start in range(max(at - width + 1, 0), at + 1):
                if data[start : start + 2 * width - 1] in self._heads:
                    yield start

    def _words_of(self, data: bytes) -> memoryview:
        return memoryview(data)[: len(data) - len(data) % self._width].cast(_WORDS[self._width])

    def _chain(self, needle: bytes, text: bytes) -> Iterator[bytes]:
        """Yield the needles that `text` starts with, given the last one that does not sort after it."""
        while needle:
            if text.startswith(needle):
                yield needle
            needle = self._prefixes.get(needle, b"")


def _occurrences(data: bytes, needle: bytes) -> Iterator[tuple[int, bytes]]:
    at = -1
    while (at := data.find(needle, at + 1)) >= 0:
        yield at, needle
