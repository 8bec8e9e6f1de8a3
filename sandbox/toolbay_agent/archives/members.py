"""Reads the members of a tar stream: V7, ustar, GNU and pax.

`tarfile` is no help here. It keeps every member, reads a header of whatever size that header claims, and
takes damage in the middle of an archive for its end.
"""

import os
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

from toolbay_agent.archives.source import InvalidArchive, Source
from toolbay_agent.policy import MIB

BLOCK_BYTES = 512
MAX_HEADER_BYTES = MIB
"""The limit for the extended headers of one member together, and likewise for its map of holes."""
MAX_PADDING_BYTES = 64 * MIB

Kind = Literal["file", "directory", "symlink", "hard_link", "fifo", "device"]
Run = tuple[int, int]
"""The offset and the length of some data in a file."""

_KINDS: dict[bytes, Kind] = {
    **dict.fromkeys((b"0", b"\0", b"7", b"S"), "file"),
    **dict.fromkeys((b"5", b"D"), "directory"),
    **dict.fromkeys((b"3", b"4"), "device"),
    b"1": "hard_link",
    b"2": "symlink",
    b"6": "fifo",
}
_LONG_FIELDS = {b"L": b"path", b"K": b"linkpath"}
_PAX_TYPES = (b"x", b"X")
_IGNORED_TYPES = (b"g", b"V")
"""A global header, such as the commit id from `git archive`, and a volume label."""
_END = bytes(BLOCK_BYTES)
_MAX_LENGTH_DIGITS = 20


@dataclass(frozen=True, kw_only=True)
class Member:
    kind: Kind
    name: str
    link: str
    mode: int
    mtime_ns: int
    size_bytes: int
    """A file's size, including its holes."""
    content: Iterator[tuple[int, memoryview]]
    """A file's data by offset; what lies between is zeros. Valid until the next member is taken."""


def members(source: Source) -> Iterator[Member]:
    """Yield the members. Raise InvalidArchive unless the stream is one whole archive, with its end block."""
    while True:
        start = source.offset
        try:
            header, fields = _headers(source)
            if header == _END:
                break
            member, end = _member(source, header, fields)
        except ValueError as error:
            if start == 0:
                raise InvalidArchive("The body is not a tar archive, or its start is damaged.") from error
            raise InvalidArchive(f"The archive is damaged at byte {start}.") from error
        yield member
        for _ in source.pieces(end - source.offset):
            pass
    # Reading on to the end is also what checks the checksum of a compressed stream.
    while padding := source.some():
        if padding.tobytes().strip(b"\0") or source.offset - start > MAX_PADDING_BYTES:
            raise InvalidArchive(f"The archive ends at byte {start}, but more follows.")


def _headers(source: Source) -> tuple[bytes, dict[bytes, bytes]]:
    """Read a member's own header, and the fields from the extended headers before it."""
    fields: dict[bytes, bytes] = {}
    limit = source.offset + MAX_HEADER_BYTES
    while (header := source.read(BLOCK_BYTES)) != _END:
        _verify(header)
        type_ = header[156:157]
        if type_ not in (*_LONG_FIELDS, *_PAX_TYPES, *_IGNORED_TYPES):
            return header, fields
        size = _size(header[124:136])
        _check_header_size(source.offset + size, limit)
        data = source.read(_padded(size))[:size]
        if type_ in _LONG_FIELDS:
            fields[_LONG_FIELDS[type_]] = _text(data)
        elif type_ in _PAX_TYPES:
            fields.update(_pax_fields(data))
    if fields:
        raise ValueError("an extended header has no member")
    return header, fields


def _member(source: Source, header: bytes, fields: dict[bytes, bytes]) -> tuple[Member, int]:
    """Parse a member. Also return the offset at which the next one starts."""
    type_ = header[156:157]
    name = _text(header[:100])
    if header[257:263] == b"ustar\0" and (prefix := _text(header[345:500])):
        name = prefix + b"/" + name
    shown = os.fsdecode(fields.get(b"GNU.sparse.name") or fields.get(b"path") or name)
    if type_ not in _KINDS or b"GNU.sparse.size" in fields:
        raise InvalidArchive(f"The member {shown[:200]!r} is stored in a way that is not supported.")
    kind = "directory" if _KINDS[type_] == "file" and shown.endswith("/") else _KINDS[type_]
    stored = _decimal(fields[b"size"]) if b"size" in fields else _size(header[124:136])
    if _KINDS[type_] != "file" and type_ != b"D":
        stored = 0

    size, runs = stored, [(0, stored)]
    if type_ == b"S":
        size, runs = _size(header[483:495]), _gnu_runs(source, header)
    data_end = source.offset + stored
    end = source.offset + _padded(stored)
    if b"GNU.sparse.realsize" in fields:
        size, runs = _decimal(fields[b"GNU.sparse.realsize"]), _pax_runs(source)
    if source.offset + sum(length for _, length in runs) != data_end or any(sum(run) > size for run in runs):
        raise ValueError("a map of holes does not fit its file")

    member = Member(
        kind=kind,
        name=shown,
        link=os.fsdecode(fields.get(b"linkpath") or _text(header[157:257])),
        mode=_number(header[100:108]),
        mtime_ns=_time_ns(fields[b"mtime"]) if b"mtime" in fields else _number(header[136:148]) * 10**9,
        size_bytes=size if kind == "file" else 0,
        content=_content(source, runs),
    )
    return member, end


def _content(source: Source, runs: list[Run]) -> Iterator[tuple[int, memoryview]]:
    for offset, length in runs:
        for piece in source.pieces(length):
            yield offset, piece
            offset += len(piece)


def _gnu_runs(source: Source, header: bytes) -> list[Run]:
    limit = source.offset + MAX_HEADER_BYTES
    table, continued = bytearray(header[386:482]), header[482]
    while continued:
        _check_header_size(source.offset, limit)
        block = source.read(BLOCK_BYTES)
        table += block[:504]
        continued = block[504]
    numbers = [_size(bytes(table[at : at + 12])) for at in range(0, len(table), 12)]
    return list(zip(numbers[::2], numbers[1::2], strict=True))


def _pax_runs(source: Source) -> list[Run]:
    """Read a pax map of holes from the start of the data: a count of runs, then their numbers, one a line."""
    limit = source.offset + MAX_HEADER_BYTES
    count, _, first = source.read(BLOCK_BYTES).partition(b"\n")
    wanted = 2 * _decimal(count)
    blocks, lines = [first], first.count(b"\n")
    while lines < wanted:
        _check_header_size(source.offset, limit)
        blocks.append(source.read(BLOCK_BYTES))
        lines += blocks[-1].count(b"\n")
    numbers = [_decimal(line) for line in b"".join(blocks).split(b"\n", wanted)[:wanted]]
    return list(zip(numbers[::2], numbers[1::2], strict=True))


def _pax_fields(data: bytes) -> Iterator[tuple[bytes, bytes]]:
    """Yield the pax records. Each is `LENGTH KEY=VALUE` and a newline, and its length counts all of that."""
    at = 0
    while at < len(data) and data[at]:
        space = data.index(b" ", at, at + _MAX_LENGTH_DIGITS)
        end = at + _decimal(data[at:space])
        key, equals, value = data[space + 1 : end].partition(b"=")
        if end > len(data) or not equals or not value.endswith(b"\n"):
            raise ValueError("a pax record is malformed")
        yield key, value[:-1]
        at = end


def _verify(header: bytes) -> None:
    counted = header[:148] + b" " * 8 + header[156:]
    claimed = _number(header[148:156])
    # Some old programs add the bytes up as signed numbers.
    if claimed != sum(counted) and claimed != sum(memoryview(counted).cast("b")):
        raise ValueError("a header's checksum is wrong")


def _check_header_size(end: int, limit: int) -> None:
    if end > limit:
        raise InvalidArchive(f"A member's headers are over the limit of {MAX_HEADER_BYTES} bytes.")


def _padded(size: int) -> int:
    return size + -size % BLOCK_BYTES


def _text(field: bytes) -> bytes:
    return field.partition(b"\0")[0]


def _number(field: bytes) -> int:
    """Parse a numeric field: octal digits, or base 256 after a marker byte."""
    if field[0] == 0x80:
        return int.from_bytes(field[1:])
    if field[0] == 0xFF:
        return int.from_bytes(field, signed=True)
    return int(_text(field).strip() or b"0", 8)


def _size(field: bytes) -> int:
    if (size := _number(field)) < 0:
        raise ValueError("a size is negative")
    return size


def _decimal(digits: bytes) -> int:
    if not digits.isdigit() or len(digits) > _MAX_LENGTH_DIGITS:
        raise ValueError("not a number")
    return int(digits)


def _time_ns(seconds: bytes) -> int:
    whole, _, fraction = seconds.removeprefix(b"-").partition(b".")
    magnitude = _decimal(whole) * 10**9 + _decimal(fraction[:9].ljust(9, b"0"))
    return -magnitude if seconds.startswith(b"-") else magnitude
