"""Kept output as a model is shown it: cleaned, and within the output limits."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from toolbay_agent.call import Call
from toolbay_agent.policy import MIB, Limits
from toolbay_agent.processes.spool import Spool
from toolbay_agent.text.budget import keep_head, keep_tail
from toolbay_agent.text.cleaner import Cleaner, clean, finished_length
from toolbay_agent.text.numbering import counted

_MAX_TAIL_SCAN_BYTES = 32 * MIB
_CONTINUATION_BYTES = bytes(range(0x80, 0xC0))


class View(NamedTuple):
    text: str
    start: int
    """The offset of the first byte that was looked at."""
    end: int
    """The offset from which to read on."""
    cut: bool
    """Whether the text leaves out some of what was asked for."""


def cleaned(chunks: Iterable[bytes], call: Call) -> Iterator[str]:
    cleaner = Cleaner()
    for chunk in chunks:
        call.check()
        yield cleaner.feed(chunk)
    yield cleaner.finish()


def tail(spool: Spool, start: int, end: int, call: Call) -> View:
    """Return the last text of a range. Only as much is cleaned as it takes to fill the limits."""
    limits = call.session.policy
    window_bytes = 2 * limits.max_output_bytes
    while True:
        kept_from = max(start, spool.start.offset)
        first = max(kept_from, end - window_bytes)
        text, cut = "", False
        for piece in cleaned(_from_character(spool.chunks(first, end), cut=first > start), call):
            whole = text + piece
            text = keep_tail(whole, limits)
            cut = cut or len(text) < len(whole)
        if cut or first == kept_from or window_bytes >= _MAX_TAIL_SCAN_BYTES:
            return View(text, first, end, cut or first > start)
        # Progress bars or escapes took up most of the window.
        window_bytes = min(8 * window_bytes, _MAX_TAIL_SCAN_BYTES)


def head(spool: Spool, start: int, end: int, limits: Limits) -> View:
    """Return the first text of a range, in whole lines if there is more. Such pages join up to the whole."""
    first, window = spool.read(start, min(max(end - start, 0), limits.max_output_bytes))
    data = window = window[: max(end - first, 0)]
    while True:
        if first + len(data) < end:
            data = data[: data.rfind(b"\n") + 1 or finished_length(data) or len(data)]
        text = clean(data.lstrip(_CONTINUATION_BYTES) if first > start else data)
        if len(keep_head(text, limits)) == len(text):
            return View(text, first, first + len(data), cut=first > start or first + len(data) < end)
        lines = data.split(b"\n", limits.max_output_lines)
        too_many_lines = len(lines) > limits.max_output_lines and lines[-1]
        data = window[: len(data) - len(lines[-1]) if too_many_lines else len(data) // 2]


def cut_notice(spool: Spool, view: View, ref: str) -> str | None:
    """Say what a tail leaves out, and how to get it."""
    if not view.cut:
        return None
    dropped = spool.start.offset
    gone = f" Its first {dropped} bytes were dropped." if dropped else ""
    lines = counted(spool.line_count(), "line")
    return (
        f"This is the end of an output of {lines} and {spool.end} bytes.{gone} "
        f'Page or search {"the rest" if dropped else "all of it"} with the `output` tool and ref "{ref}".'
    )


def _from_character(chunks: Iterator[bytes], *, cut: bool) -> Iterator[bytes]:
    if cut:
        first = next(chunks, b"")
        yield first[:3].lstrip(_CONTINUATION_BYTES) + first[3:]
    yield from chunks
