"""The bytes that `write` puts in a file: its content, with all that `read` hid of the file put back."""

import io
import os
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from toolbay_agent import mounts
from toolbay_agent.call import Call
from toolbay_agent.errors import ErrorCode, ToolError
from toolbay_agent.files.memory import Headroom
from toolbay_agent.files.read_tracker import ReadTracker
from toolbay_agent.files.safe_open import OpenFile, read_for_change
from toolbay_agent.text import encodings, transcoding
from toolbay_agent.text.document import Document, joined, slices
from toolbay_agent.text.encodings import BOM, REPLACEMENT, UTF8, Encoding, to_bytes
from toolbay_agent.text.matching import reduced
from toolbay_agent.text.merging import Merger
from toolbay_agent.text.placeholders import Placeholders, may_stand_for_secret, views_for

_HOW_TO_CONVERT = "To replace it with the content exactly as given, pass verbatim=true."
_LINE_BYTES = 100
"""The memory that a line takes in a set, besides its text."""


class Encoded(NamedTuple):
    content: bytes
    notice: str | None = None


class _TextStats(NamedTuple):
    """The line endings, undecodable bytes and BOM of a file's text."""

    lfs: int
    crlfs: int
    is_damaged: bool
    has_other_crs: bool
    starts_with_bom: bool


class Rewrite:
    def __init__(
        self,
        call: Call,
        headroom: Headroom,
        shown: str,
        named: Encoding | None,
        *,
        append: bool,
        verbatim: bool,
    ) -> None:
        self._call = call
        self._masker = call.session.masker
        self._max_bytes = call.session.policy.max_edit_bytes
        self._reserve = headroom.require
        self._shown = shown
        self._named = named
        self._append = append
        self._verbatim = verbatim

    def new_file(self, content: str) -> bytes:
        encoding = self._named or UTF8
        return encoding.bom + self._encode(self._restore(self._as_utf8(content), None, encoding), encoding)

    def existing_file(self, real: str, content: str) -> Encoded:
        """Encode content for an existing file. Refuse one that has changed since the session saw it."""
        reads = ReadTracker(self._call)
        if not mounts.access(real, os.R_OK):
            reads.check(real, self._shown)
            bom = self._named.bom if self._named and self._append and os.stat(real).st_size else b""
            return Encoded(self.new_file(content).removeprefix(bom))
        with OpenFile(real, self._shown) as file:
            head, size = file.head, file.status.st_size
            reads.check(real, self._shown, head if len(head) == size else None)
            if not head:
                return Encoded(self.new_file(content))
            if self._verbatim and not self._append:
                return Encoded(self._as_given(real, head, self._as_utf8(content)))
            try:
                return self._adapted(file, real, head, size, content)
            except ToolError as error:
                if self._append or not (error.code is ErrorCode.TOO_LARGE or "`encoding`" in error.message):
                    raise
                raise ToolError(error.code, f"{error.message} {_HOW_TO_CONVERT}") from None

    def _as_given(self, real: str, head: bytes, text: bytes) -> bytes:
        encoding = self._named or UTF8
        own = encodings.by_bom(head) or encoding._replace(bom=b"")
        # A secret is restored only in the encoding that it has.
        source = real if own.codec == encoding.codec else None
        return encoding.bom + self._encode(self._restore(text, source, own), encoding)

    def _adapted(self, file: OpenFile, real: str, head: bytes, size: int, content: str) -> Encoded:
        encoding = encodings.sniff(head, self._named, self._shown)
        if encoding is None:
            if encodings.lacks_utf16_bom(head[: encodings.SNIFF_BYTES]):
                raise encodings.unknown_encoding(self._shown, "it is not known how to write text in it")
            if not self._append:
                return Encoded(self.new_file(content))
            encoding = self._named._replace(bom=b"") if self._named else UTF8
        text = self._as_utf8(content)
        if self._append:
            self._require_appendable(encoding, size)
        elif not text:
            return Encoded(head if head == encoding.bom else b"")
        # Only a check of the encoding is worth reading all of a file that may be a huge log.
        needs_check = encoding.is_named or (encoding == UTF8 and not text.isascii())
        is_whole = needs_check or (not self._append and size <= self._max_bytes)
        end = size if is_whole else len(head)
        start = len(encoding.bom)
        chunks = file.chunks(start, end, self._call.check)
        stats = _text_stats(self._decoded(chunks, encoding))
        if encoding.bom and not stats.starts_with_bom:
            text = text.removeprefix(BOM.encode())
        is_unknown = encoding == UTF8 and stats.is_damaged
        if self._needs_merge(text, stats, size):
            text = self._merged(text, real, encoding, is_mixed=bool(stats.lfs and stats.crlfs))
        elif is_unknown and not text.isascii() and not self._verbatim:
            raise encodings.unknown_encoding(
                self._shown, "it is not known how to write anything but ASCII in it"
            )
        else:
            text = self._restore(text, real, encoding)
            if stats.crlfs and not stats.lfs and b"\r\n" not in text and not self._verbatim:
                text = text.replace(b"\n", b"\r\n")
        kept = ["CRLF line endings"] * (text.count(b"\r\n") > content.count("\r\n"))
        kept += [f"encoding, {encoding.label}"] * bool(encoding.bom)
        notice = f"Kept the file's {' and its '.join(kept)}." + (
            "" if self._append else f" {_HOW_TO_CONVERT}"
        )
        bom = b"" if self._append else encoding.bom
        return Encoded(bom + self._encode(text, encoding), notice if kept else None)

    def _require_appendable(self, encoding: Encoding, size: int) -> None:
        if encoding.unit_bytes == 1:
            return
        if size % encoding.unit_bytes:
            cause = "it ends in the middle of a character"
        elif self._verbatim and not encoding.is_named:
            cause = "UTF-8 can't be added to it"
        else:
            return
        raise ToolError(ErrorCode.INVALID_ARGUMENT, f"{self._shown} is in {encoding.name}, and {cause}.")

    def _needs_merge(self, text: bytes, stats: _TextStats, size: int) -> bool:
        """Whether lines that look the same in the content may have other bytes in the file."""
        if self._append:
            return False
        if stats.is_damaged and REPLACEMENT.encode() in text:
            return True
        is_mixed = stats.crlfs and (stats.has_other_crs or (stats.lfs and b"\r\n" not in text))
        return size <= self._max_bytes and bool(is_mixed or may_stand_for_secret(text, self._masker))

    def _merged(self, text: bytes, real: str, encoding: Encoding, *, is_mixed: bool) -> bytes:
        document = self._load(real, encoding)
        # Whoever spells a secret out has not seen it as asterisks.
        view = views_for(document, text)[0 if any(self._masker.spans(text)) else -1]
        document.reserve(4 * len(view.text))
        old = reduced(view.text, lambda chunk: encodings.masked(chunk)[0])
        # Content with CRLFs that `read` did not show has the endings that its writer wants.
        keep_endings = b"\r\n" in text and b"\r\n" not in old
        if keep_endings:
            old = joined(
                to_bytes(encodings.masked(chunk)[0]) for chunk in encodings.decoded(slices(view.text))
            )
        elif is_mixed:
            # If no line is left of the file, neither is a reason for one ending or the other.
            document.reserve(len(text) + _LINE_BYTES * text.count(b"\n"))
            keep_endings = set(io.BytesIO(text)).isdisjoint(io.BytesIO(old))
        return Merger(document, view).merge(0, len(view.text), old, text, keep_endings=keep_endings)

    def _restore(self, text: bytes, real: str | None, encoding: Encoding) -> bytes:
        """Put the file's secrets back in the text, if there is a file that can be searched for them."""
        if not may_stand_for_secret(text, self._masker):
            return text
        if real and os.stat(real).st_size <= self._max_bytes:
            return Placeholders(self._load(real, encoding)).restore(text)
        return Placeholders(Document(b"", UTF8, self._shown, self._masker, self._reserve)).restore(text)

    def _load(self, real: str, encoding: Encoding) -> Document:
        content = read_for_change(real, self._shown, self._max_bytes, self._reserve)
        return Document(content, encoding, self._shown, self._masker, self._reserve)

    def _decoded(self, chunks: Iterable[bytes], encoding: Encoding) -> Iterator[str]:
        if encoding.is_named:
            return map(encodings.to_text, transcoding.to_utf8(chunks, encoding, self._shown))
        return encodings.decoded(chunks, encoding)

    def _as_utf8(self, content: str) -> bytes:
        # Encoding first takes as many bytes as the string might need.
        self._reserve(len(content) * (3 if content.isascii() else 6), self._shown)
        return to_bytes(content)

    def _encode(self, text: bytes, encoding: Encoding) -> bytes:
        if encoding.codec == "utf-8":
            return text
        self._reserve(2 * len(text) * encoding.unit_bytes, self._shown)
        return joined(transcoding.from_utf8(slices(text), encoding, self._shown))


def _text_stats(texts: Iterable[str]) -> _TextStats:
    ends = crlfs = 0
    is_damaged = has_other_crs = False
    first = tail = ""
    for text in texts:
        first = first or text[:1]
        ends += text.count("\n")
        if "\r" in (with_tail := tail + text):
            crlfs += with_tail.count("\r\n") - tail.count("\r\n")
            has_other_crs = has_other_crs or "\r\r\n" in with_tail
        is_damaged = is_damaged or encodings.has_undecodable(text)
        tail = with_tail[-2:]
    return _TextStats(ends - crlfs, crlfs, is_damaged, has_other_crs, first == BOM)
