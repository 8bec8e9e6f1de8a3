"""Work on JSON text that needs no parsing."""

MAX_JSON_VALUES = 200_000
"""Millions of tiny values would take gigabytes as Python objects."""

_LINE_BREAKS = {char.encode(): b"\\u%04x" % ord(char) for char in "\x85\u2028\u2029"}


def on_one_line(text: bytes) -> bytes:
    """Escape the characters that JSON allows in a string, but at which `str.splitlines` splits."""
    if not text.isascii():
        for char, escape in _LINE_BREAKS.items():
            text = text.replace(char, escape)
    return text


def has_too_many_values(text: bytes) -> bool:
    """Counts them without parsing."""
    if len(text) <= 2 * MAX_JSON_VALUES or _separators(text) <= MAX_JSON_VALUES:
        return False
    pieces = text.replace(b"\\\\", b"").replace(b'\\"', b"").split(b'"', 4 * MAX_JSON_VALUES)
    outside_strings = b"".join(pieces[::2])
    return _separators(outside_strings) > MAX_JSON_VALUES


def _separators(text: bytes) -> int:
    return text.count(b",") + text.count(b"[")
