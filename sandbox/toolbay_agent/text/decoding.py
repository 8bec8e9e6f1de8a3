"""Decodes a file's stream of bytes and finds its secrets, in flat memory and across chunk borders."""

import re
from collections.abc import Iterable, Iterator
from typing import AnyStr

from toolbay_agent.text.encodings import Encoding, decode_next, decoded
from toolbay_agent.text.masking import Masker, Span

_BATCH = 64 * 1024


def masked_text(chunks: Iterable[bytes], encoding: Encoding, masker: Masker) -> Iterator[str]:
    """Yield the text with a placeholder for each secret. It keeps its number of lines."""
    if not masker:
        return decoded(chunks, encoding)
    return (masker.placeholders[name] if name else text for text, name in pieces(chunks, encoding, masker))


def pieces(chunks: Iterable[bytes], encoding: Encoding, masker: Masker) -> Iterator[tuple[str, str | None]]:
    """Yield the text in pieces, each with the name of the secret that it is, or None."""
    if encoding.bom or encoding.codec == "utf-8":
        return _split(((text, None) for text in decoded(chunks, encoding)), masker)
    # A wrong encoding would turn a secret into other characters, from which its bytes can be had again.
    return _split(_decode(_split(((chunk, None) for chunk in chunks), masker), encoding), masker)


def _decode(
    parts: Iterable[tuple[bytes, str | None]], encoding: Encoding
) -> Iterator[tuple[str, str | None]]:
    """Decode named parts. A character that has any byte of a secret belongs to that secret."""
    decoder = encoding.decoder()
    unfinished = None
    for data, name in parts:
        text = decode_next(decoder, data)
        if unfinished and text:
            yield text[0], unfinished
            text, unfinished = text[1:], None
        yield text, name
        if name and decoder.getstate()[0]:
            unfinished = name
    yield decoder.decode(b"", final=True), unfinished


def _split(parts: Iterable[tuple[AnyStr, str | None]], masker: Masker) -> Iterator[tuple[AnyStr, str | None]]:
    """Cut a stream at its secrets. Parts that already have a secret's name stay secret."""
    buffered: list[AnyStr] = []
    known: list[Span] = []
    size = done = 0
    stream = iter(parts)
    while True:
        if part := next(stream, None):
            buffered.append(part[0])
            known += [Span(size, size + len(part[0]), part[1])] if part[1] else []
            size += len(part[0])
            if size < done + 2 * masker.max_length + _BATCH:
                continue
        if not buffered:
            return
        window = buffered[0][:0].join(buffered)
        safe_end = size - masker.max_length if part else size
        for start, end, name in _merged(window, known, masker):
            if end > done and start < safe_end:
                yield window[done:start], None
                yield window[max(start, done) : end], name
                done = end
        yield window[done:safe_end], None
        if not part:
            return
        # What has been yielded stays in the window for a while, since a secret of several lines may go on.
        done = max(done, safe_end)
        drop = max(done - masker.max_length, 0)
        known = [Span(max(start - drop, 0), end - drop, name) for start, end, name in known if end > done]
        buffered, size, done = [window[drop:]], size - drop, done - drop


def _merged(window: AnyStr, known: list[Span], masker: Masker) -> Iterable[Span]:
    """Merge the masker's spans with the known ones, in order, with no overlap and no line break."""
    if not known or isinstance(window, bytes):
        return masker.spans(window)
    spans: list[Span] = []
    for span in sorted([*known, *masker.spans(window)]):
        if spans and span.start < spans[-1].end + (span.name == spans[-1].name):
            spans[-1] = spans[-1]._replace(end=max(span.end, spans[-1].end))
        else:
            spans.append(span)
    line = re.compile(r"[^\r\n]+")
    return [
        Span(*part.span(), name) for start, end, name in spans for part in line.finditer(window, start, end)
    ]
