"""The file names in a diff's headers."""

import os
import re

_QUOTED = r'"(?:[^"\\]|\\.)*+"'
_ESCAPES = dict(zip(b"abtnvfr", b"\a\b\t\n\v\f\r", strict=True))
_TIME = r" \d{4}-\d\d-\d\d \d\d:\d\d:\d\d(?:\.\d+)?(?: [-+]\d{4})?$"
_EPOCH = r"\s(?:1970-01-01|1969-12-31) \d\d:\d\d:00(?:\.0+)?(?: [-+]\d{4})?\s*$"
_PREFIXES = ("a/", "b/")

Names = tuple[str | None, str | None]


def unquoted(name: str) -> str:
    """Undo the C quoting that git gives a name with unusual characters."""
    if not re.fullmatch(_QUOTED, name):
        return name

    def byte(escape: re.Match[bytes]) -> bytes:
        code = escape[1]
        return bytes([int(code, 8) if len(code) == 3 else _ESCAPES.get(code[0], code[0])])

    return os.fsdecode(re.sub(rb"\\([0-3][0-7]{2}|.)", byte, name[1:-1].encode(errors="replace")))


def marker_name(line: str) -> str | None:
    """Return the name on a `---` or `+++` line, with its prefix, or None for no file."""
    name, tab, _ = line[4:].removesuffix("\r").partition("\t")
    name = unquoted(name if tab else re.sub(_TIME, "", name.strip()))
    return None if name == "/dev/null" else name


def dated_at_epoch(line: str) -> bool:
    """Whether a header is dated at the epoch, which is how `diff -N` marks a missing file."""
    return re.search(_EPOCH, line) is not None


def git_names(line: str) -> Names:
    """Return the two names after `diff --git`, with their prefixes, where they can be told apart."""
    text = line.removeprefix("diff --git ").removesuffix("\r")
    if quoted := re.fullmatch(f'({_QUOTED}) (.+)|([^"]+) ({_QUOTED})', text):
        return unquoted(quoted[1] or quoted[3]), unquoted(quoted[2] or quoted[4])
    # Names may contain spaces, but unless the file is renamed both are the same.
    middle = len(text) // 2
    old, new = text[:middle], text[middle + 1 :]
    if text[middle : middle + 1] == " " and old.split("/", 1)[-1] == new.split("/", 1)[-1]:
        return old, new
    old, _, new = text.partition(" ")
    return (old, new) if new and " " not in new else (None, None)


def common_path(old: str | None, new: str | None) -> str | None:
    """Return the one file that two names stand for: `f` for `a/f` and `b/f`, or for `f.orig` and `f`."""
    if old is None or new is None:
        return (name := old or new) and _without_prefix(name)
    if old == new:
        return old
    old_rest, new_rest = old.partition("/")[2], new.partition("/")[2]
    if old_rest and old_rest == new_rest:
        return literal(old_rest)
    if old.startswith("a/") or new.startswith("b/"):
        old, new = _without_prefix(old), _without_prefix(new)
    return old if new.startswith(old) else new


def literal(path: str) -> str:
    """Protect a leading `~` from expansion. In a repository it is a name like any other."""
    return f"./{path}" if path.partition("/")[0] == "~" else path


def _without_prefix(name: str) -> str:
    return literal(name[2:]) if name.startswith(_PREFIXES) else name
