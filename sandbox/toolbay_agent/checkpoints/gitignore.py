"""The patterns of one ignore file, read as git reads them. None can make a match backtrack without bound."""

import itertools
import re
from functools import cached_property
from typing import NamedTuple

_TOKEN = re.compile(rb"(?s)\\.|\[[!^]?+\]?+(?:\[:[a-z]+:\]|\\.|[^\]\\])*+\]|\*+|.")
_CLASS_ITEM = re.compile(rb"(?s)\[:([a-z]+):\]|\\?(.)(?:-\\?(.))?")
_NAMED_CLASSES = {
    b"alnum": b"a-zA-Z0-9",
    b"alpha": b"a-zA-Z",
    b"blank": rb" \t",
    b"cntrl": rb"\x00-\x1f\x7f",
    b"digit": b"0-9",
    b"graph": b"!-~",
    b"lower": b"a-z",
    b"print": b" -~",
    b"punct": rb"!-/:-@\[-`{-~",
    b"space": rb" \t\n\r",
    b"upper": b"A-Z",
    b"xdigit": b"0-9a-fA-F",
}
_NEVER = b"(?!)"
_ANY_DIRECTORIES = rb"(?:[^/]++/)*"


class _Pattern(NamedTuple):
    ignores: bool
    is_anchored: bool
    regex: bytes


class _Group(NamedTuple):
    """Consecutive patterns that all ignore, or are all negated."""

    ignores: bool
    of_names: re.Pattern[bytes]
    of_paths: re.Pattern[bytes]


class Patterns:
    def __init__(self, text: bytes) -> None:
        self._text = text

    def verdict(self, path: bytes, name: bytes) -> bool | None:
        """Whether the last matching pattern ignores a path. A directory's path and name end in a slash."""
        for ignores, of_names, of_paths in self._groups:
            if of_names.fullmatch(name) or of_paths.fullmatch(path):
                return ignores
        return None

    @cached_property
    def _groups(self) -> list[_Group]:
        lines = self._text.removeprefix(b"\xef\xbb\xbf").split(b"\n")
        patterns = filter(None, map(_parse, reversed(lines)))
        groups = []
        for ignores, neighbours in itertools.groupby(patterns, lambda pattern: pattern.ignores):
            regexes: tuple[list[bytes], list[bytes]] = [], []
            for pattern in neighbours:
                regexes[pattern.is_anchored].append(pattern.regex)
            groups.append(_Group(ignores, *(re.compile(b"|".join(each) or _NEVER) for each in regexes)))
        return groups


def _parse(line: bytes) -> _Pattern | None:
    if line.startswith(b"#"):
        return None
    tokens = _TOKEN.findall(line.removesuffix(b"\r").removeprefix(b"!"))
    tokens = [b"/" if token == rb"\/" else token for token in tokens]
    while tokens and tokens[-1] == b" ":
        tokens.pop()
    for_directories = tokens[-1:] == [b"/"]
    if for_directories:
        tokens.pop()
    if not tokens:
        return None
    is_anchored = b"/" in b"".join(tokens)
    segments: list[list[bytes]] = [[]]
    for token in tokens[tokens[0] == b"/" :]:
        if token == b"/":
            segments.append([])
        else:
            segments[-1].append(token)
    regex = _path_regex(segments) if is_anchored else _name_regex(segments[0])
    return _Pattern(not line.startswith(b"!"), is_anchored, regex + (b"/" if for_directories else b"/?"))


def _path_regex(segments: list[list[bytes]]) -> bytes:
    stretches: list[list[bytes]] = [[]]
    for segment in segments:
        if len(segment) == 1 and segment[0].startswith(b"**"):
            stretches.append([])
        else:
            stretches[-1].append(_name_regex(segment))
    if len(stretches) == 1:
        return b"/".join(stretches[0])
    first, *middle = (b"".join(name + b"/" for name in stretch) for stretch in stretches[:-1])
    # The earliest match of each stretch leaves the most for the next, so no other is ever tried.
    committed = b"".join(b"(?>%s?%s)" % (_ANY_DIRECTORIES, stretch) for stretch in middle)
    return first + committed + _ANY_DIRECTORIES + (b"/".join(stretches[-1]) or b"[^/]+")


def _name_regex(tokens: list[bytes]) -> bytes:
    stretches = [b""]
    for token in tokens:
        if token.startswith(b"*"):
            stretches.append(b"")
        else:
            stretches[-1] += _character_regex(token)
    if len(stretches) == 1:
        return stretches[0] or _NEVER
    first, *middle, last = stretches
    committed = b"".join(b"(?>[^/]*?%s)" % stretch for stretch in middle)
    return (first or b"(?=[^/])") + committed + b"[^/]*" + last


def _character_regex(token: bytes) -> bytes:
    if token == b"?":
        return b"[^/]"
    if token in (b"[", b"\\"):
        return _NEVER
    if not token.startswith(b"["):
        return re.escape(token[-1:])
    is_negated = token[1] in b"!^"
    items = b""
    for name, low, high in _CLASS_ITEM.findall(token[1 + is_negated : -1]):
        if name and name not in _NAMED_CLASSES:
            return _NEVER
        items += _NAMED_CLASSES[name] if name else rb"\x%02x-\x%02x" % (low[0], max(low, high)[0])
    return b"(?!/)[%s%s]" % (b"^" * is_negated, items)
