"""Changes as a patch in git's format. It is always valid UTF-8: other content goes as a binary patch."""

import base64
import hashlib
import re
import stat
import zlib
from collections.abc import Callable, Iterable, Iterator

from toolbay_agent.checkpoints.hunks import format_hunk, hunks
from toolbay_agent.checkpoints.store import Store
from toolbay_agent.checkpoints.tree_diff import Change
from toolbay_agent.checkpoints.trees import Entry, content_of
from toolbay_agent.policy import MIB
from toolbay_agent.text.masking import Masker
from toolbay_agent.text.numbering import split_lines

MAX_TEXT_BYTES = 8 * MIB

_LINE_BYTES = 52
_LENGTHS = " ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz"
_NEEDS_QUOTING = re.compile(rb'[^ -~]|["\\]')
_ESCAPES = {b'"': b'\\"', b"\\": b"\\\\", b"\t": b"\\t", b"\n": b"\\n"}
_SHORT_HASH_CHARS = 7


class Masked(str):
    """A piece of a patch that differs from the exact one, to hide a secret."""


def fits_a_patch(change: Change) -> bool:
    """Whether a patch can express a change. Git tracks no directories, and only the owner's execute bit."""
    _, old, new = change
    if (old and old.is_directory) or (new and new.is_directory):
        return False
    return not (old and new) or (old.digest, _git_mode(old)) != (new.digest, _git_mode(new))


def patch_of(
    store: Store, change: Change, check: Callable[[], None], masker: Masker | None = None
) -> Iterator[str]:
    """Yield one path's patch in pieces. With a masker, they show no secret."""
    path, old, new = change
    masker = masker or Masker({})
    if old and new and stat.S_IFMT(old.mode) != stat.S_IFMT(new.mode):
        yield from patch_of(store, Change(path, old, None), check, masker)
        yield from patch_of(store, Change(path, None, new), check, masker)
        return
    name = masker.data(path)
    old_name, new_name = _quoted(b"a/" + name), _quoted(b"b/" + name)
    head, same_mode = f"diff --git {old_name} {new_name}\n", ""
    if not (old and new):
        head += f"{'new' if new else 'deleted'} file mode {_git_mode(new or old)}\n"
    elif _git_mode(old) != _git_mode(new):
        head += f"old mode {_git_mode(old)}\nnew mode {_git_mode(new)}\n"
    else:
        same_mode = f" {_git_mode(old)}"
    yield head if name == path else Masked(head)
    if old and new and old.digest == new.digest:
        return
    before, after = _text(store, old), _text(store, new)
    has_secret = masker and any(
        _has_secret(content_of(store, each), masker, check) for each in (old, new) if each
    )
    # A hash would confirm a guess at the secret.
    if not has_secret:
        # Git applies a binary patch only if the full hashes match.
        chars = None if before is None or after is None else _SHORT_HASH_CHARS
        yield f"index {_hash(store, old)[:chars]}..{_hash(store, new)[:chars]}{same_mode}\n"
    if has_secret and (before is None or after is None):
        yield Masked(
            f"Binary files {old_name if old else '/dev/null'} and {new_name if new else '/dev/null'} differ\n"
        )
    elif before is None or after is None:
        yield "GIT binary patch\n"
        for entry in (new, old):
            yield f"literal {entry.size if entry else 0}\n"
            yield from _base85_lines(content_of(store, entry) if entry else (), check)
            yield "\n"
    elif before or after:
        tab = "\t" * (b" " in name)
        yield f"--- {old_name + tab if old else '/dev/null'}\n+++ {new_name + tab if new else '/dev/null'}\n"
        yield from _text_hunks(before, after, masker if has_secret else None, check)


def _text_hunks(before: str, after: str, masker: Masker | None, check: Callable[[], None]) -> Iterator[str]:
    """Yield a text's hunks. Compare the exact lines, since two that differ may look alike when masked."""
    exact = split_lines(before), split_lines(after)
    masked = masker and (split_lines(masker.text(before)), split_lines(masker.text(after)))
    for differences in hunks(*exact, check):
        hunk = format_hunk(*exact, differences)
        shown = format_hunk(*masked, differences) if masked else hunk
        yield hunk if shown == hunk else Masked(shown)


def _has_secret(blocks: Iterable[bytes], masker: Masker, check: Callable[[], None]) -> bool:
    window = b""
    for block in blocks:
        check()
        # Four bytes for each character, in UTF-32.
        window = window[-2 * masker.max_length :] + block
        if any(masker.spans(window)):
            return True
    return False


def _git_mode(entry: Entry | None) -> str:
    mode = entry.mode if entry else 0
    return "120000" if stat.S_ISLNK(mode) else "100755" if mode & stat.S_IXUSR else "100644"


def _quoted(name: bytes) -> str:
    escaped = _NEEDS_QUOTING.sub(lambda odd: _ESCAPES.get(odd[0]) or b"\\%03o" % odd[0][0], name)
    return name.decode() if escaped == name else f'"{escaped.decode()}"'


def _text(store: Store, entry: Entry | None) -> str | None:
    if entry is None:
        return ""
    if entry.size > MAX_TEXT_BYTES or b"\0" in (content := b"".join(content_of(store, entry))):
        return None
    try:
        return content.decode()
    except UnicodeDecodeError:
        return None


def _hash(store: Store, entry: Entry | None) -> str:
    if entry is None:
        return "0" * 40
    digest = hashlib.sha1(b"blob %d\0" % entry.size, usedforsecurity=False)
    for block in content_of(store, entry):
        digest.update(block)
    return digest.hexdigest()


def _base85_lines(blocks: Iterable[bytes], check: Callable[[], None]) -> Iterator[str]:
    deflater, rest = zlib.compressobj(1), b""
    for block in blocks:
        check()
        rest += deflater.compress(block)
        whole = len(rest) - len(rest) % _LINE_BYTES
        yield _encoded(rest[:whole])
        rest = rest[whole:]
    yield _encoded(rest + deflater.flush())


def _encoded(data: bytes) -> str:
    lines = (data[at : at + _LINE_BYTES] for at in range(0, len(data), _LINE_BYTES))
    return "".join(f"{_LENGTHS[len(line)]}{base64.b85encode(line, pad=True).decode()}\n" for line in lines)
