"""Finds which items of two sequences are the same ones. A patience diff, so never quadratic."""

import bisect
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import AnyStr

Pair = tuple[int, int]

_MAX_DEPTH = 8


def align(old: Sequence[AnyStr], new: Sequence[AnyStr], known: Sequence[Pair] = ()) -> list[Pair]:
    """Return increasing pairs of indexes of equal items, including the `known` pairs."""
    pairs: list[Pair] = []
    _align_around(old, new, range(len(old)), range(len(new)), known, pairs, _MAX_DEPTH)
    return pairs


def gaps(pairs: Sequence[Pair], olds: range, news: range) -> Iterator[tuple[range, range, Pair | None]]:
    """Yield the indexes before each pair, with that pair, and then those after the last."""
    first, new_first = olds.start, news.start
    for pair in pairs:
        yield range(first, pair[0]), range(new_first, pair[1]), pair
        first, new_first = pair[0] + 1, pair[1] + 1
    yield range(first, olds.stop), range(new_first, news.stop), None


def _align_around(
    old: Sequence[AnyStr],
    new: Sequence[AnyStr],
    all_olds: range,
    all_news: range,
    anchors: Sequence[Pair],
    pairs: list[Pair],
    depth: int,
) -> None:
    for olds, news, anchor in gaps(anchors, all_olds, all_news):
        if most := min(len(olds), len(news)):
            head = next((at for at in range(most) if old[olds[at]] != new[news[at]]), most)
            tail = next((at for at in range(most - head) if old[olds[~at]] != new[news[~at]]), most - head)
            pairs += zip(olds[:head], news[:head], strict=True)
            inner, new_inner = olds[head : len(olds) - tail], news[head : len(news) - tail]
            if depth and inner and new_inner and (found := _anchors(old, new, inner, new_inner)):
                _align_around(old, new, inner, new_inner, found, pairs, depth - 1)
            pairs += zip(olds[len(olds) - tail :], news[len(news) - tail :], strict=True)
        if anchor:
            pairs.append(anchor)


def _anchors(old: Sequence[AnyStr], new: Sequence[AnyStr], olds: range, news: range) -> list[Pair]:
    """Pair the occurrences of the most distinctive items in order. Punctuation is often equal by chance."""
    before, after = Counter(old[olds.start : olds.stop]), Counter(new[news.start : news.stop])
    shared = before.keys() & after.keys()
    balanced = {item for item in shared if before[item] == after[item]}
    words = {item for item in shared if item.isalnum() or len(item.strip()) > 1}
    places: dict[AnyStr, list[int]] = {item: [] for item in words & balanced or balanced or words}
    for index in reversed(news):
        if new[index] in places:
            places[new[index]].append(index)
    return longest_rising([(index, places[old[index]].pop()) for index in olds if places.get(old[index])])


def longest_rising(pairs: list[Pair]) -> list[Pair]:
    ends: list[int] = []
    lengths = []
    for _, index in pairs:
        lengths.append(length := bisect.bisect_left(ends, index))
        ends[length : length + 1] = [index]
    chosen: list[Pair] = []
    for pair, length in zip(reversed(pairs), reversed(lengths), strict=True):
        if length == len(ends) - len(chosen) - 1:
            chosen.append(pair)
    return chosen[::-1]
