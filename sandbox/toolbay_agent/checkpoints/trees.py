"""How directories and files are laid out as objects.

A tree is the digests of its leaves, and a leaf has some of a directory's entries. A file of up to one block
is one object; a longer one is the digests of its blocks. So a change to a large directory or a large file
stores only the part that it touched.
"""

import functools
import stat
import struct
import zlib
from collections.abc import Iterable, Iterator, Sequence
from enum import IntEnum
from typing import NamedTuple

from toolbay_agent.checkpoints.store import DIGEST_BYTES, Store
from toolbay_agent.policy import MIB

BLOCK_BYTES = MIB

_ENTRY = struct.Struct(f"<HQ{DIGEST_BYTES}sIIH")
"""An Entry, and the length of the name that follows."""
_ENTRIES_PER_LEAF = 128
_FEW_LEAVES = 3


class Reason(IntEnum):
    """Why something that was there is not saved. The numbers are stored."""

    IGNORED = 0
    TOO_LARGE = 1
    UNREADABLE = 2
    SPECIAL = 3
    TOO_DEEP = 4
    OUTSIDE = 5
    """This one and those below are used only in Extras."""
    REPOSITORY = 6
    WORKTREE = 7
    IN_USE = 8
    CACHE = 9
    ABSENT = 10
    """It was looked for, and was not there."""


class Entry(NamedTuple):
    mode: int
    """Type and permissions, as in `st_mode`. 0 for what is left out, whose `size` is a Reason."""
    size: int
    digest: bytes
    uid: int = 0
    gid: int = 0

    @classmethod
    def left_out(cls, reason: Reason) -> "Entry":
        return cls(0, reason, bytes(DIGEST_BYTES))

    @property
    def is_directory(self) -> bool:
        return stat.S_ISDIR(self.mode)


def split(names: Sequence[bytes]) -> Iterator[Sequence[bytes]]:
    """Split sorted names into leaves. Each cut depends on one name, so a new name moves no other cut."""
    start = 0
    if len(names) > _ENTRIES_PER_LEAF:
        for end, checksum in enumerate(map(zlib.crc32, names), 1):
            if checksum % _ENTRIES_PER_LEAF == 0 or end - start >= 8 * _ENTRIES_PER_LEAF:
                yield names[start:end]
                start = end
    if start < len(names):
        yield names[start:]


def put_leaf(store: Store, entries: Iterable[tuple[bytes, Entry]]) -> bytes:
    return store.put(b"".join([_ENTRY.pack(*entry, len(name)) + name for name, entry in entries]))


def put_leaves(store: Store, entries: dict[bytes, Entry]) -> list[bytes]:
    return [put_leaf(store, [(name, entries[name]) for name in names]) for names in split(sorted(entries))]


def leaves_of(store: Store, tree: bytes | None) -> list[bytes]:
    return _digests(store.get(tree)) if tree else []


def entries_in(store: Store, leaves: Iterable[bytes]) -> dict[bytes, Entry]:
    entries = {}
    for leaf in leaves:
        content, at = store.get(leaf), 0
        while at < len(content):
            *fields, length = _ENTRY.unpack_from(content, at)
            at += _ENTRY.size + length
            entries[content[at - length : at]] = Entry(*fields)
    return entries


def entries_of(store: Store, tree: bytes | None) -> dict[bytes, Entry]:
    return entries_in(store, leaves_of(store, tree))


class Finder:
    """Looks up paths in one tree."""

    def __init__(self, store: Store, tree: bytes) -> None:
        self._store = store
        self._tree = tree
        self._entries: dict[bytes, dict[bytes, Entry]] = {}
        self._unread: dict[bytes, set[bytes]] = {}
        """For each tree in `_entries`, the leaves that are not there yet."""

    def find(self, path: bytes) -> Entry | None:
        """Return the entry at a path, or the mark of a directory above it that was left out."""
        entry: Entry | None = Entry(stat.S_IFDIR, 0, self._tree)
        for name in path.split(b"/"):
            if entry is None or not entry.is_directory:
                return entry if entry and not entry.mode else None
            entry = self._entry(entry.digest, name)
        return entry

    def left_out(self, path: bytes) -> bool:
        return (entry := self.find(path)) is not None and not entry.mode

    def _entry(self, tree: bytes, name: bytes) -> Entry | None:
        if tree not in self._entries:
            self._entries[tree], self._unread[tree] = {}, set(leaves_of(self._store, tree))
        entries, unread = self._entries[tree], self._unread[tree]
        if name not in entries:
            leaves = [
                leaf for leaf in unread if len(unread) <= _FEW_LEAVES or _may_have(self._store, leaf, name)
            ]
            entries.update(entries_in(self._store, leaves))
            unread.difference_update(leaves)
        return entries.get(name)


def blocks_of(store: Store, entry: Entry) -> list[bytes]:
    """List the digests of a file's content, or of a link's target."""
    return [entry.digest] if entry.size <= BLOCK_BYTES else _digests(store.get(entry.digest))


def content_of(store: Store, entry: Entry) -> Iterator[bytes]:
    return map(store.get, blocks_of(store, entry))


def _may_have(store: Store, leaf: bytes, name: bytes) -> bool:
    first, last = _name_range(store, leaf)
    return first <= name <= last


@functools.lru_cache(4096)
def _name_range(store: Store, leaf: bytes) -> tuple[bytes, bytes]:
    names = entries_in(store, [leaf])
    return min(names, default=b""), max(names, default=b"")


def _digests(content: bytes) -> list[bytes]:
    return [content[at : at + DIGEST_BYTES] for at in range(0, len(content), DIGEST_BYTES)]
