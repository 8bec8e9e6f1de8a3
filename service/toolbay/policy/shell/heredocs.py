"""Where a here-document ends."""

import re
from typing import NamedTuple

from toolbay.policy.deadline import Deadline
from toolbay.policy.shell.parts import Unreadable

_DELIMITER = re.compile(
    r"""(?!\#)(?:[^ \t\n;&|()<>$`'"\\]|\\[^\n]|'[^'\n]*'|"[^"\\$`\n]*")++(?=[ \t\n;&|)]|[<>](?!\()|\Z)"""
)
_QUOTING = re.compile(r"""\\(.)|'([^']*)'|"([^"]*)\"""")
_LINE = re.compile(r"([^\n]*)\n?")
_CONTINUED_LINE = re.compile(r"((?:[^\\\n]++|\\.?)*+)\n?", re.DOTALL)
_ESCAPE = re.compile(r"\\\n|(\\.)")


class Delimiter(NamedTuple):
    text: str
    quoted: bool
    """Whether the body is taken as it is, with no expansion."""
    strips_tabs: bool


def read_delimiter(text: str, position: int, *, strips_tabs: bool) -> tuple[Delimiter, int]:
    """Read the delimiter at a position. Returns it, and where it ends."""
    written = _DELIMITER.match(text, position)
    if written is None:
        raise Unreadable("a here-document has no plain delimiter")
    plain = _QUOTING.sub(r"\1\2\3", written[0])
    return Delimiter(plain, plain != written[0], strips_tabs), written.end()


def read_body(
    text: str, position: int, delimiter: Delimiter, deadline: Deadline, *, in_substitution: bool
) -> tuple[str, int]:
    """Read the body at a position. Returns it, and where commands resume. With no end, it is the rest."""
    lines: list[str] = []
    for found in (_LINE if delimiter.quoted else _CONTINUED_LINE).finditer(text, position):
        deadline.check()
        written = found[1] if delimiter.quoted else _ESCAPE.sub(r"\1", found[1])
        line = written.lstrip("\t") if delimiter.strips_tabs else written
        if delimiter.text in (line, written) or not found[0]:
            return "".join(lines), found.end()
        if in_substitution and line.startswith(delimiter.text) and ")" in line[len(delimiter.text) :]:
            if not found[1].lstrip("\t").startswith(delimiter.text + ")"):
                raise Unreadable("it is not clear where a here-document ends")
            return "".join(lines), text.index(delimiter.text, found.start()) + len(delimiter.text)
        lines.append(line + "\n")
    return "".join(lines), len(text)
