"""Turns what a command wrote for a terminal into plain text, with the same number of lines."""

import re

_BLOCK_BYTES = 64 * 1024
_MAX_ESCAPE_BYTES = 4096

_TO_FIRST_COLUMN = re.compile(rb"\x1b\[[01]?G")
ESCAPE = re.compile(
    rb"\x1b(?:\[[0-?]*[ -/]*[@-~]?"  # Colours and cursor moves.
    rb"|[\]PX^_][^\x07\x1b\n]*(?:\x07|\x1b\\)"  # Titles, links and other strings.
    rb"|[ -/]*[0-~]?)"
)
_UNFINISHED_ESCAPE = re.compile(rb"\x1b(?:\[[0-?]*[ -/]*|[\]PX^_][^\x07\x1b\n]*\x1b?|[ -/]*)\Z")
_UNFINISHED_CHARACTER = re.compile(rb"(?:[\xc2-\xf4]|[\xe0-\xf4][\x80-\xbf]|[\xf0-\xf4][\x80-\xbf]{2})\Z")
_BELL_AND_SHIFTS = b"\x07\x0e\x0f"
_CONTROL = re.compile(r"[\x00-\x06\x10-\x1f]")
_CONTROL_PICTURES = 0x2400


class Cleaner:
    """Cleans a stream in flat memory, with the same result however it is split.

    Escapes are removed, and a redrawn line keeps its last version. Bytes that are not UTF-8 become U+FFFD,
    and other control characters their pictures, such as U+2400 for NUL.
    """

    def __init__(self) -> None:
        self._pending = b""
        self._drawing = ""
        """The latest version so far of a very long line that is being redrawn."""

    def feed(self, data: bytes) -> str:
        """Take more bytes, and return the text that later bytes can no longer change."""
        data, at, done = self._pending + data, 0, []
        # A block starts where a line does, or where a very long one was cut: never where the input was split.
        while True:
            block = data[at : at + _BLOCK_BYTES]
            if size := block.rfind(b"\n") + 1:
                done.append(self._lines(block[:size]))
            elif len(block) == _BLOCK_BYTES:
                size = finished_length(block)
                done.append(self._part_of_line(block[:size]))
            else:
                self._pending = block
                return "".join(done)
            at += size

    def finish(self) -> str:
        """Return the last line, which has no line end."""
        pending, self._pending = self._pending, b""
        return self._lines(pending)

    def _lines(self, data: bytes) -> str:
        text, self._drawing = self._drawing + _decode(data), ""
        if "\r" in text or "\b" in text:
            return "\n".join(map(_last_drawing, text.split("\n")))
        return text

    def _part_of_line(self, data: bytes) -> str:
        part = _decode(data)
        text, self._drawing = self._drawing + part, ""
        if "\r" not in part:
            return _last_drawing(text)
        self._drawing = _last_drawing(text) + ("\r" if text.endswith("\r") else "")
        return ""


def clean(data: bytes) -> str:
    cleaner = Cleaner()
    return cleaner.feed(data) + cleaner.finish()


def finished_length(data: bytes) -> int:
    """Return the data's length without any incomplete character or escape at its end."""
    unfinished = _UNFINISHED_ESCAPE.search(data, max(len(data) - _MAX_ESCAPE_BYTES, 0))
    unfinished = unfinished or _UNFINISHED_CHARACTER.search(data, max(len(data) - 3, 0))
    return unfinished.start() if unfinished else len(data)


def _decode(data: bytes) -> str:
    if b"\x1b" in data:
        data = ESCAPE.sub(b"", _TO_FIRST_COLUMN.sub(b"\r", data))
    text = data.translate(None, _BELL_AND_SHIFTS).decode(errors="replace")
    while control := _CONTROL.search(text):
        text = text.replace(control[0], chr(_CONTROL_PICTURES + ord(control[0])))
    return text


def _last_drawing(line: str) -> str:
    line = line.rstrip("\r").rpartition("\r")[2]
    if "\b" not in line:
        return line
    kept: list[str] = []
    for piece in line.split("\b"):
        del kept[-1:]
        kept += piece
    return "".join(kept)
