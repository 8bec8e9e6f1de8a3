"""Backslash escapes, as `$'…'`, `printf` and `echo -e` read them."""

import re

from toolbay.policy.globs import unmarked

_ESCAPE = re.compile(
    r"\\(?:(?P<octal>[0-7]{1,3})|(?P<hex>x\{[0-9a-fA-F]+\}?|x[0-9a-fA-F]{1,2}|u[0-9a-fA-F]{1,4}|U[0-9a-fA-F]{1,8})"
    r"|c(?P<control>.)|(?P<other>.))",
    re.DOTALL,
)
_LETTERS = dict(zip("abeEfnrtv\\'\"?", "\a\b\x1b\x1b\f\n\r\t\v\\'\"?", strict=True))


def unescape(text: str) -> str:
    return _ESCAPE.sub(_character, text)


def _character(escape: re.Match[str]) -> str:
    if escape["octal"]:
        return chr(int(escape["octal"], 8) & 0xFF)
    if digits := escape["hex"]:
        code = int(digits[1:].strip("{}"), 16)
        return chr(code & 0xFF) if digits[0] == "x" else unmarked(chr(min(code, 0x10FFFF)))
    if escape["control"]:
        return chr(ord(escape["control"]) & 0x1F)
    return _LETTERS.get(escape["other"], escape[0])
