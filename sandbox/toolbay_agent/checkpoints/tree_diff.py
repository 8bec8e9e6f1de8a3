"""What differs between two trees. Only the leaves that differ are read."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from toolbay_agent.checkpoints.store import Store
from toolbay_agent.checkpoints.trees import Entry, entries_in, leaves_of


class Change(NamedTuple):
    path: bytes
    """From the top of the workspace, or absolute if it lies outside."""
    old: Entry | None
    new: Entry | None


def compare(
    store: Store, old: bytes, new: bytes, *, obstacles: bool = False, prefix: bytes = b""
) -> Iterator[Change]:
    """Yield each entry that differs in type, mode or content, by name, a directory before its content.

    Nothing is known of what either side left out, so that is no change. With `obstacles` it is one where the
    old side left out what the new side has.
    """
    pending = _differing(store, prefix, old, new)
    while pending:
        change = path, before, after = pending.pop()
        if after and not after.mode:
            continue
        if before and not before.mode:
            if obstacles and after:
                yield change
            continue
        if not (before and after and before.is_directory and before.mode == after.mode):
            yield change
        pending += _differing(store, path + b"/", _tree(before), _tree(after))


def vanished(store: Store, old: bytes, new: bytes) -> Iterator[Change]:
    """Yield what the old side left out, and the new side does not have at all."""
    pending = _differing(store, b"", old, new)
    while pending:
        change = path, before, after = pending.pop()
        if before and not before.mode and not after:
            yield change
        elif before and before.is_directory and (not after or after.mode):
            pending += _differing(store, path + b"/", _tree(before), _tree(after))


def in_order(changes: Iterable[Change]) -> list[Change]:
    """Sort changes as `compare` does, with those outside the workspace last."""
    return sorted(changes, key=lambda each: (each.path.startswith(b"/"), each.path.split(b"/")))


def by_file(store: Store, changes: Iterable[Change]) -> Iterator[Change]:
    """Yield the changes to report: an added or removed directory is listed only if nothing in it is."""
    for path, old, new in changes:
        if old and new and old.is_directory == new.is_directory:
            yield Change(path, old, new)
            continue
        if old and not _has_content(store, old):
            yield Change(path, old, None)
        if new and not _has_content(store, new):
            yield Change(path, None, new)


def _differing(store: Store, prefix: bytes, old: bytes | None, new: bytes | None) -> list[Change]:
    """List the entries that differ in one directory, in reverse order of name."""
    if old == new:
        return []
    old_leaves, new_leaves = set(leaves_of(store, old)), set(leaves_of(store, new))
    before, after = entries_in(store, old_leaves - new_leaves), entries_in(store, new_leaves - old_leaves)
    changes = [Change(prefix + name, before.get(name), after.get(name)) for name in before.keys() | after]
    return sorted((each for each in changes if not _same(each.old, each.new)), reverse=True)


def _same(old: Entry | None, new: Entry | None) -> bool:
    """Whether two entries are equal apart from their owner, which only root could restore."""
    return old is not None and new is not None and old[:3] == new[:3]


def _tree(entry: Entry | None) -> bytes | None:
    return entry.digest if entry and entry.is_directory else None


def _has_content(store: Store, entry: Entry) -> bool:
    leaves = leaves_of(store, _tree(entry))
    return any(inner.mode for leaf in leaves for inner in entries_in(store, [leaf]).values())
