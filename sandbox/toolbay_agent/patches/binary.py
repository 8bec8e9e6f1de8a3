"""Git's binary patches: base85 of zlib, of the whole new content or of a delta."""

import base64
import zlib
from collections.abc import Iterator

from toolbay_agent.errors import ErrorCode, ToolError
from toolbay_agent.patches.changes import BinaryHunk

_DEFAULT_COPY_BYTES = 0x10000


def apply_binary(old: bytes, hunk: BinaryHunk, shown: str, max_bytes: int) -> bytes:
    try:
        _require_within(hunk.size, shown, max_bytes)
        inflater = zlib.decompressobj()
        data = inflater.decompress(b"".join(map(_decode_line, hunk.lines)), hunk.size + 1)
        if len(data) != hunk.size or not inflater.eof:
            raise ValueError
        return _apply_delta(old, iter(data), shown, max_bytes) if hunk.is_delta else data
    except (ValueError, StopIteration, zlib.error):
        message = f"The binary patch for {shown} is damaged. Make it again with `git diff --binary`."
        raise ToolError(ErrorCode.INVALID_PATCH, message) from None


def is_blob(content: bytes, name: str) -> bool:
    """Whether git's name for the content, in either of its hash functions, starts like this."""
    import hashlib

    blob = b"blob %d\0" % len(content) + content
    return any(
        hashlib.new(function, blob, usedforsecurity=False).hexdigest().startswith(name)
        for function in ("sha1", "sha256")
    )


def _decode_line(line: str) -> bytes:
    """Decode a base85 line. Its first letter is the byte count: A to Z for 1 to 26, a to z for 27 to 52."""
    size = ord(line[0]) - (ord("A") - 1 if line[0].isupper() else ord("a") - 27)
    return base64.b85decode(line[1:])[:size]


def _apply_delta(old: bytes, delta: Iterator[int], shown: str, max_bytes: int) -> bytes:
    if _varint(delta) != len(old):
        raise ToolError(ErrorCode.NO_MATCH, f"{shown} is not the file that the binary patch was made from.")
    size = _varint(delta)
    _require_within(size, shown, max_bytes)
    new = bytearray()
    for opcode in delta:
        if opcode & 0x80:
            start = _sparse_number(delta, opcode & 0x0F)
            new += old[start : start + (_sparse_number(delta, opcode >> 4 & 0x07) or _DEFAULT_COPY_BYTES)]
        else:
            new += bytes([next(delta) for _ in range(opcode)])
        if len(new) > size:
            break
    if len(new) != size:
        raise ValueError
    return bytes(new)


def _varint(delta: Iterator[int]) -> int:
    number = 0
    for shift in range(0, 64, 7):
        byte = next(delta)
        number |= (byte & 0x7F) << shift
        if not byte & 0x80:
            return number
    raise ValueError


def _sparse_number(delta: Iterator[int], present: int) -> int:
    """Read a little-endian number of which only the bytes whose bit is set in `present` are given."""
    number = 0
    for index in range(4):
        if present >> index & 1:
            number |= next(delta) << 8 * index
    return number


def _require_within(size: int, shown: str, max_bytes: int) -> None:
    if size > max_bytes:
        message = f"The patch would make {shown} {size} bytes, over the limit of {max_bytes}."
        raise ToolError(ErrorCode.TOO_LARGE, message)
