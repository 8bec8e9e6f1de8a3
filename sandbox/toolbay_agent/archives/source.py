"""The bytes of an uploaded tar archive, whatever it was compressed with."""

import itertools
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from toolbay_agent.errors import ErrorCode, ToolError
from toolbay_agent.policy import KIB, MIB

_PIECE_BYTES = 256 * KIB
_MAX_XZ_MEMORY_BYTES = 128 * MIB
"""Twice what `xz -9` needs."""
_TAR_MAGIC = slice(257, 262)
_REFUSED = {b"PK\x03\x04": "a zip file", b"PK\x05\x06": "a zip file", b"\x28\xb5\x2f\xfd": "zstd data"}


class InvalidArchive(ToolError):
    def __init__(self, message: str) -> None:
        super().__init__(ErrorCode.INVALID_ARCHIVE, message)


class _Gzip:
    """zlib's decompressor, with the interface that those of bz2 and lzma share."""

    def __init__(self) -> None:
        import zlib

        self._inner = zlib.decompressobj(zlib.MAX_WBITS | 16)
        self.needs_input = True
        self.eof = False
        self.unused_data = b""

    def decompress(self, data: bytes, max_length: int) -> bytes:
        piece = self._inner.decompress(self._inner.unconsumed_tail + data, max_length)
        self.needs_input = len(piece) < max_length
        self.eof, self.unused_data = self._inner.eof, self._inner.unused_data
        return piece


def _bzip2() -> Any:
    import bz2

    return bz2.BZ2Decompressor()


def _xz() -> Any:
    import lzma

    return lzma.LZMADecompressor(memlimit=_MAX_XZ_MEMORY_BYTES)


_COMPRESSIONS: dict[bytes, tuple[str, Callable[[], Any]]] = {
    b"\x1f\x8b": ("gzip", _Gzip),
    b"BZh": ("bzip2", _bzip2),
    b"\xfd7zXZ\0": ("xz", _xz),
}


def plain(upload: Iterable[bytes]) -> Iterator[bytes]:
    """Decompress the upload in pieces of a bounded size. Its checksum is only checked at its end."""
    chunks = iter(upload)
    head = b""
    while len(head) < _TAR_MAGIC.stop and (chunk := next(chunks, None)) is not None:
        head += chunk
    if not head:
        raise InvalidArchive("The body is empty. Send a tar archive.")
    whole = itertools.chain([head], chunks)
    # A tar starts with a file's name, which can look like any other format's mark.
    if head[_TAR_MAGIC] == b"ustar":
        return whole
    for mark, kind in _REFUSED.items():
        if head.startswith(mark):
            raise InvalidArchive(f"The body is {kind}. Send a tar archive, plain or compressed with gzip.")
    for mark, (name, start) in _COMPRESSIONS.items():
        if head.startswith(mark):
            return _decompressed(whole, name, start)
    return whole


def _decompressed(chunks: Iterable[bytes], name: str, start: Callable[[], Any]) -> Iterator[bytes]:
    try:
        stream = start()
    except ImportError:
        raise InvalidArchive(f"This sandbox can't read {name} data. Compress with gzip.") from None
    for data in chunks:
        while data or not (stream.eof or stream.needs_input):
            if stream.eof:
                # Parallel compressors write one stream after another, and some pad the last with zeros.
                if not (data := data.lstrip(b"\0")):
                    break
                stream = start()
            try:
                piece = stream.decompress(data, _PIECE_BYTES)
            except MemoryError:
                raise
            except Exception as error:  # Each of the three libraries has a class of its own.
                raise InvalidArchive(f"The {name} data can't be read: {error}.") from error
            data = stream.unused_data if stream.eof else b""
            yield piece
    if not stream.eof:
        raise InvalidArchive(f"The {name} data is cut short.")


class Source:
    """Hands out a stream's bytes by count, with no copy of large runs."""

    def __init__(self, chunks: Iterable[bytes]) -> None:
        self.offset = 0
        self._chunks = iter(chunks)
        self._buffer = memoryview(b"")

    def pieces(self, count: int) -> Iterator[memoryview]:
        """Yield exactly `count` bytes, or raise InvalidArchive."""
        while count:
            if not (piece := self.some(count)):
                raise InvalidArchive(f"The archive is cut short at byte {self.offset}, or is not a tar.")
            count -= len(piece)
            yield piece

    def read(self, count: int) -> bytes:
        return b"".join(self.pieces(count))

    def some(self, most: int = _PIECE_BYTES) -> memoryview:
        """Read the next bytes. The result is empty only at the end."""
        while not self._buffer and (chunk := next(self._chunks, None)) is not None:
            self._buffer = memoryview(chunk)
        piece, self._buffer = self._buffer[:most], self._buffer[most:]
        self.offset += len(piece)
        return piece
