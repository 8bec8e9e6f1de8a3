"""What a checkpoint stores besides the workspace's tree, and how a path is looked up in both.

Paths are relative to the workspace, or are absolute if they lie outside it.
"""

import os
import stat
from dataclasses import dataclass, field
from functools import cached_property
from typing import Protocol

from toolbay_agent.checkpoints.store import Store
from toolbay_agent.checkpoints.trees import Entry, Finder, Reason, entries_of, put_leaves

WORKSPACE = b"."
ABSENT = Entry.left_out(Reason.ABSENT)

_MARK, _CONTENT, _TOP, _LINKS = b"m", b"c", b"t", b"l"
_FOLLOWED = (Reason.IGNORED, Reason.OUTSIDE, Reason.IN_USE, Reason.ABSENT)


class State(Protocol):
    """A checkpoint, or the result of a scan."""

    @property
    def tree(self) -> bytes: ...

    @property
    def extras(self) -> bytes | None:
        """The digest of its Extras. None for a checkpoint that was stored without any."""


def trees_of(*states: State) -> list[bytes]:
    """Return the root objects from which everything that these states need is reachable."""
    return [tree for state in states for tree in (state.tree, state.extras) if tree]


@dataclass
class Extras:
    """Stored as one flat tree, in which a letter before each path says which field it belongs to."""

    marks: dict[bytes, Entry] = field(default_factory=dict)
    """A fingerprint of each thing that was seen and that is in no tree. A path that ends in a slash stands
    for the directory's whole content."""
    contents: dict[bytes, Entry] = field(default_factory=dict)
    """The marked paths that can be restored. A directory is listed without its content."""
    tops: dict[bytes, Entry] = field(default_factory=dict)
    """Each worktree with its tree, and WORKSPACE with only its mode."""
    links: list[list[bytes]] = field(default_factory=list)
    """The sorted names of each file that has several hard links."""
    is_known: bool = True
    """False for a checkpoint that was stored without Extras."""

    def put(self, store: Store) -> bytes:
        fields = {_MARK: self.marks, _CONTENT: self.contents, _TOP: self.tops}
        entries = {letter + path: entry for letter, each in fields.items() for path, entry in each.items()}
        if self.links:
            entries[_LINKS] = Entry(stat.S_IFREG, 0, store.put(b"\0\0".join(map(b"\0".join, self.links))))
        return store.put(b"".join(put_leaves(store, entries)))

    @classmethod
    def load(cls, store: Store, digest: bytes | None) -> "Extras":
        extras = cls(is_known=digest is not None)
        fields = {_MARK: extras.marks, _CONTENT: extras.contents, _TOP: extras.tops}
        for key, entry in entries_of(store, digest).items():
            if key == _LINKS:
                extras.links = [names.split(b"\0") for names in store.get(entry.digest).split(b"\0\0")]
            else:
                fields[key[:1]][key[1:]] = entry
        return extras

    def followed(self) -> list[bytes]:
        """List the paths that a later scan must check, even if its walk would not reach them."""
        return [
            path
            for path, mark in self.marks.items()
            if mark.size in _FOLLOWED and (os.path.isabs(path) or not path.endswith(b"/"))
        ]

    def restorable(self) -> list[bytes]:
        """List the paths that a restore can write or remove, and so must be able to save first."""
        return [*self.contents, *(path for path, mark in self.marks.items() if mark == ABSENT)]

    @property
    def worktrees(self) -> list[bytes]:
        return [path for path in self.tops if path != WORKSPACE]


class View:
    """Looks up paths in one state's trees: the workspace's, and its worktrees'."""

    def __init__(self, store: Store, tree: bytes, extras: Extras) -> None:
        self.extras = extras
        self._store = store
        self._workspace = Finder(store, tree)

    @classmethod
    def of(cls, store: Store, state: State) -> "View":
        return cls(store, state.tree, Extras.load(store, state.extras))

    def find(self, path: bytes) -> Entry | None:
        """Return a tree's entry for a path, None if nothing was there, or a left-out entry if unknown."""
        for top, finder in self._worktrees:
            if path == top:
                return self.extras.tops[top]
            if path.startswith(top + b"/"):
                return finder.find(path[len(top) + 1 :])
        return Entry.left_out(Reason.OUTSIDE) if os.path.isabs(path) else self._workspace.find(path)

    def in_tree(self, path: bytes) -> Entry | None:
        return entry if (entry := self.find(path)) and entry.mode else None

    def content(self, path: bytes) -> Entry | None:
        """Return a path's saved entry, from a tree or from the Extras."""
        return self.in_tree(path) or self.extras.contents.get(path)

    @cached_property
    def _worktrees(self) -> list[tuple[bytes, Finder]]:
        """Each worktree with its Finder, innermost first."""
        tops = sorted(self.extras.worktrees, reverse=True)
        return [(top, Finder(self._store, self.extras.tops[top].digest)) for top in tops]
