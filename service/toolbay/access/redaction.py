"""Keeps a secret out of what its origin answers, as an error page or an echo would show it."""

import base64
import html
import json
import zlib
from collections.abc import Iterator
from urllib.parse import quote, quote_plus

_PRINTABLE = bytes(range(0x20, 0x7F))
_PIECE_BYTES = 128 * 1024
_GZIP_OR_ZLIB = 32 + zlib.MAX_WBITS


def spellings(*secrets: str) -> list[bytes]:
    """List the encodings in which secrets may appear, longest first. All are printable ASCII."""
    found = set()
    for secret in secrets:
        escaped = json.dumps(secret)[1:-1]
        found |= {secret, escaped, escaped.replace("/", "\\/"), html.escape(secret)}
        found |= {quote(secret), quote(secret, safe=""), quote_plus(secret)}
        # Within longer base64, only the characters that depend on nothing around the secret are known.
        for offset in range(3):
            data = bytes(offset) + secret.encode()
            for encode in (base64.b64encode, base64.urlsafe_b64encode):
                found.add(encode(data).decode()[(offset * 8 + 5) // 6 : len(data) * 8 // 6])
    return sorted((text.encode() for text in found), key=len, reverse=True)


class Redactor:
    """Overwrites the spellings with `*`, keeping lengths, wherever a stream is cut into pieces."""

    def __init__(self, forms: list[bytes]) -> None:
        self._forms = forms
        self._tail = self._tail_redacted = b""

    def whole(self, data: bytes) -> bytes:
        return self._overwritten(data, data)

    def feed(self, data: bytes) -> bytes:
        """Redact a piece of the stream, buffering the end of an unfinished line.

        Buffering only what starts like the secret would tell a sandbox whether its guess does.
        """
        original = self._tail + data
        redacted = self._overwritten(original, self._tail_redacted + data)
        tail = original[-len(self._forms[0]) :]
        cut = len(original) - len(tail) + len(tail.rstrip(_PRINTABLE))
        self._tail, self._tail_redacted = original[cut:], redacted[cut:]
        return redacted[:cut]

    def finish(self) -> bytes:
        return self._tail_redacted

    def _overwritten(self, original: bytes, copy: bytes) -> bytes:
        """Mask `copy` wherever `original` has a spelling, since one spelling may lie within another."""
        redacted = bytearray(copy)
        for form in self._forms:
            end = 0
            while (start := original.find(form, end)) >= 0:
                redacted[start : (end := start + len(form))] = b"*" * len(form)
        return bytes(redacted)


class Inflater:
    """Undoes gzip or deflate, in pieces of bounded size. Raises zlib.error."""

    def __init__(self) -> None:
        self._stream = zlib.decompressobj(_GZIP_OR_ZLIB)
        self._has_begun = False

    def feed(self, data: bytes) -> Iterator[bytes]:
        self._has_begun |= bool(data)
        while True:
            if self._stream.eof and data:
                self._stream = zlib.decompressobj(_GZIP_OR_ZLIB)
            piece = self._stream.decompress(data, _PIECE_BYTES)
            yield piece
            data = self._stream.unused_data if self._stream.eof else self._stream.unconsumed_tail
            if not data and (self._stream.eof or len(piece) < _PIECE_BYTES):
                return

    def finish(self) -> None:
        if self._has_begun and not self._stream.eof:
            raise zlib.error("the stream is cut short")
