"""Parses JSON of any size without blocking the event loop.

Pydantic-core does the parsing. A large text is handed to it in parts as it arrives, and is never kept whole.
"""

import codecs
import itertools
import json
import re
import sys
from collections.abc import AsyncIterator, Callable, Iterable
from typing import Any

import pydantic_core

from toolbay.core.pacing import SLICE, paced, pause, slices

MAX_JSON_VALUES = 200_000
"""Millions of tiny values would take gigabytes as Python objects."""

_LINE_BREAKS = {char.encode(): b"\\u%04x" % ord(char) for char in "\x85\u2028\u2029"}

MAX_DEPTH = 200

_WINDOW_CHARS = 32 * 1024
_VALUES_PER_PAUSE = 500
_VALUE_BYTES = 128
"""About what a value takes in memory besides its text, with its place in a list or an object."""
_LONGEST_ESCAPE = len(r"\ud83d\ude00")

_SPACE = re.compile(r"[ \t\r\n]*")
_WORD = re.compile(r"[-+.\w]*")
_STRING = r'"[^"\\]*+(?:\\.[^"\\]*+)*"'
_ITEM = rf"\s*+(?:{_STRING}|[-+.\w]++)\s*+,"
_FLAT_MEMBERS = {"]": re.compile(f"(?:{_ITEM})*"), "}": re.compile(rf"(?:\s*+{_STRING}\s*+:{_ITEM})*")}
# Ends at a quote, and never inside an escape or between the halves of a surrogate pair.
_STRING_PART = re.compile(r'(?:[^"\\]+|\\[^u]|\\u[dD][89abAB]..\\u....|\\u(?![dD][89abAB])....)*')


def on_one_line(text: bytes) -> bytes:
    """Escape the characters that JSON allows in a string, but at which `str.splitlines` splits."""
    if not text.isascii():
        for char, escape in _LINE_BREAKS.items():
            text = text.replace(char, escape)
    return text


def has_too_many_values(text: bytes) -> bool:
    """Whether the text has over MAX_JSON_VALUES values, counted without parsing."""
    if len(text) <= 2 * MAX_JSON_VALUES or _separators(text) <= MAX_JSON_VALUES:
        return False
    pieces = text.replace(b"\\\\", b"").replace(b'\\"', b"").split(b'"', 4 * MAX_JSON_VALUES)
    outside_strings = b"".join(pieces[::2])
    return _separators(outside_strings) > MAX_JSON_VALUES


def _separators(text: bytes) -> int:
    return text.count(b",") + text.count(b"[")


class TooManyValues(ValueError):
    def __init__(self) -> None:
        super().__init__(f"there are over {MAX_JSON_VALUES} values")


def parse_small(body: bytes) -> Any:
    """Parse a body of at most SLICE bytes. Raises ValueError."""
    encoding = json.detect_encoding(body)
    return _parse(body if encoding == "utf-8" else body.decode(encoding))


async def parse_stream(chunks: AsyncIterator[bytes], hold: Callable[[int], None], empty: Any = None) -> Any:
    """Parse UTF-8 or UTF-16, with or without a BOM, telling `hold` of memory taken. Raises ValueError."""
    start = bytearray()
    async for chunk in chunks:
        hold(min(len(chunk), SLICE))
        start += chunk
        if len(start) > SLICE:
            return await _Parser(_decoded(bytes(start), chunks), hold).document()
    return parse_small(bytes(start)) if start else empty


async def parse_text(text: str, hold: Callable[[int], None]) -> Any:
    """Parse text that is already in memory, as `parse_stream` does."""
    return _parse(text) if len(text) <= SLICE else await _Parser(paced(slices(text)), hold).document()


def _parse(text: str | bytes) -> Any:
    return pydantic_core.from_json(text, allow_inf_nan=False, cache_strings=False)


async def _decoded(start: bytes, rest: AsyncIterator[bytes]) -> AsyncIterator[str]:
    decoder = codecs.getincrementaldecoder(json.detect_encoding(start))()
    yield decoder.decode(start)
    async for chunk in rest:
        yield decoder.decode(chunk)
    yield decoder.decode(b"", final=True)


def _memory(values: Iterable[Any]) -> int:
    return sum(map(sys.getsizeof, values))


class _Parser:
    """Follows the nesting itself, and finds runs of members and parts of strings that can be parsed alone."""

    def __init__(self, texts: AsyncIterator[str], hold: Callable[[int], None]) -> None:
        self._texts = texts
        self._reserve = hold
        self._text = ""
        self._at = 0
        self._dropped_chars = 0
        self._values = 0
        self._steps = 0

    async def document(self) -> Any:
        value = await self._value(0)
        if await self._peek():
            raise self._error("trailing characters")
        return value

    async def _value(self, depth: int) -> Any:
        self._steps += 1
        if self._steps % _VALUES_PER_PAUSE == 0:
            await pause()
        if depth > MAX_DEPTH:
            raise self._error("recursion limit exceeded")
        first = await self._peek()
        if first == '"':
            return await self._string()
        if first in ("[", "{"):
            return await self._container("]" if first == "[" else "}", depth)
        await self._fill(_WINDOW_CHARS)
        return self._parsed(self._take(_WORD))

    async def _container(self, closer: str, depth: int) -> Any:
        members: Any = [] if closer == "]" else {}
        self._at += 1
        self._count(closer == "]")
        if await self._peek() == closer:
            self._at += 1
            return members
        while True:
            while run := self._take(_FLAT_MEMBERS[closer]):
                await self._add_run(members, run[:-1])
            if closer == "]":
                members.append(await self._value(depth + 1))
            else:
                if await self._peek() != '"':
                    raise self._error("key must be a string")
                name = await self._string()
                await self._expect(":")
                members[name] = await self._value(depth + 1)
            self._reserve(_VALUE_BYTES)
            if await self._expect(",", closer) == closer:
                return members
            self._count(1)

    async def _add_run(self, members: Any, run: str) -> None:
        if isinstance(members, list):
            members += (added := self._parsed(f"[{run}]"))
            self._reserve(_memory(added))
        else:
            members |= (added := self._parsed(f"{{{run}}}"))
            self._reserve(_memory(itertools.chain(added, added.values())))
        self._count(len(added))
        if len(run) > _VALUES_PER_PAUSE:
            await pause()

    async def _string(self) -> str:
        self._at += 1
        text = ""
        counted = 0
        while True:
            await self._fill(_LONGEST_ESCAPE)
            end = self._text.find('"', self._at)
            end = len(self._text) if end < 0 else end
            if self._text.find("\\", self._at, end) < 0:
                part, self._at = self._text[self._at : end], end
            else:
                part = self._take(_STRING_PART, SLICE)
            is_last = self._text.startswith('"', self._at)
            if not part and not is_last:
                self._parsed(f'"{self._text[self._at : self._at + _LONGEST_ESCAPE]}')
                raise self._error("invalid escape")
            # CPython grows the string in place, where a join would need all of it twice.
            decoded: str = self._parsed(f'"{part}"')
            text += decoded
            self._reserve(sys.getsizeof(text) - counted)
            counted = sys.getsizeof(text)
            if is_last:
                self._at += 1
                return text

    async def _expect(self, *choices: str) -> str:
        if (found := await self._peek()) not in choices:
            raise self._error(f"expected `{'` or `'.join(choices)}`" if found else "EOF while parsing")
        self._at += 1
        return found

    async def _peek(self) -> str:
        """Skip white space, and return the next character, or "" at the end."""
        while True:
            self._take(_SPACE, len(self._text))
            if self._at < len(self._text) or not await self._fill(1):
                return self._text[self._at : self._at + 1]

    async def _fill(self, chars: int) -> bool:
        """Read until so many characters are at hand. False if the text ends first."""
        while len(self._text) - self._at < chars:
            if (more := await anext(self._texts, None)) is None:
                return False
            self._dropped_chars += self._at
            self._text, self._at = self._text[self._at :] + more, 0
            await pause()
        return True

    def _take(self, pattern: re.Pattern[str], max_chars: int = _WINDOW_CHARS) -> str:
        found = pattern.match(self._text, self._at, self._at + max_chars)
        assert found
        self._at = found.end()
        return found[0]

    def _count(self, values: int) -> None:
        self._values += values
        if self._values > MAX_JSON_VALUES:
            raise TooManyValues

    def _parsed(self, part: str) -> Any:
        try:
            return _parse(part)
        except ValueError as error:
            raise self._error(str(error).partition(" at line ")[0]) from None

    def _error(self, cause: str) -> ValueError:
        return ValueError(f"{cause} near character {self._dropped_chars + self._at}")
