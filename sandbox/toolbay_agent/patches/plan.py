"""The effect of a patch, worked out in memory before any file is touched."""

import os
import stat
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

from toolbay_agent.call import Call
from toolbay_agent.errors import ErrorCode, ToolError
from toolbay_agent.files import suggestions
from toolbay_agent.files.read_tracker import ReadTracker
from toolbay_agent.files.safe_open import read_for_change, require_regular
from toolbay_agent.patches.changes import LINK_MODE, Batch, FileChange
from toolbay_agent.patches.hunks import Patched, apply_hunks
from toolbay_agent.paths import Paths
from toolbay_agent.policy import MIB
from toolbay_agent.realpath import is_directory
from toolbay_agent.rules.access import Access
from toolbay_agent.text.document import Document, Reserve
from toolbay_agent.text.encodings import Encoding, by_bom

MAX_BUFFERED_BYTES = 512 * MIB

Action = Literal["added", "updated", "deleted", "moved", "copied"]

_EMPTY_BLOBS = ("e69de29", "473a0f4")


@dataclass(frozen=True)
class Entry:
    """What a path is to contain."""

    origin: str | None = None
    """The file on disk that this one is, perhaps under a new name. None for a new one."""
    content: bytes | None = None
    """None while it is the origin's. A link's content is its target."""
    is_link: bool = False
    executable: bool | None = None
    """None to leave the mode alone."""


class Effect(NamedTuple):
    change: FileChange
    action: Action
    source: str | None
    target: str | None
    moved_hunks: int
    fuzzy_hunks: int


class Plan:
    def __init__(self, call: Call, paths: Paths, encoding: Encoding | None, reserve: Reserve) -> None:
        self._call = call
        self._encoding = encoding
        self._reserve = reserve
        self._paths = paths
        self._reads = ReadTracker(call)
        self._max_bytes = call.session.policy.max_edit_bytes
        self._buffered_bytes = 0
        self._regular: set[str] = set()
        self._entries: dict[str, Entry | None] = {}
        self.effects: list[Effect] = []

    def add(self, batch: Batch) -> None:
        """Plan a batch: read every source, then remove sources, and only then write targets."""
        sources = [self._source(change) for change in batch]
        for change, (real, _) in zip(batch, sources, strict=True):
            if real is not None and change.source != change.target and not change.is_copy:
                self._entries[real] = None
        for change, (source, entry) in zip(batch, sources, strict=True):
            self._call.check()
            entry, patched = self._changed(change, entry)
            target = source if source and change.source == change.target else None
            if change.target is not None:
                target = target or self._target(change.target)
                self._entries[target] = entry
            action = _action(change, source, target)
            self.effects.append(
                Effect(change, action, source, target, patched.moved_hunks, patched.fuzzy_hunks)
            )

    def result(self) -> dict[str, Entry | None]:
        """Map each real path that changes to its new entry, or to None if it is removed."""
        self._require_consistent()
        entries = dict(self._entries)
        replaced = self._regular - {entry.origin for entry in entries.values() if entry}
        for real, entry in self._entries.items():
            # Deleted and added again, it is still the same file, with its mode and its hard links.
            if entry and not entry.origin and not entry.is_link and real in replaced:
                entries[real] = replace(entry, origin=real)
        return {real: entry for real, entry in entries.items() if not self._is_as_on_disk(real, entry)}

    def _is_as_on_disk(self, real: str, entry: Entry | None) -> bool:
        if entry is None or entry.origin != real:
            return False
        on_disk = Entry(real)
        same_mode = entry.executable in (None, _is_executable(on_disk))
        if not same_mode or entry.content is None:
            return same_mode
        return len(entry.content) == os.stat(real).st_size and entry.content == self._content(on_disk, real)

    def _require_consistent(self) -> None:
        """Raise if a file would end up under another file, or under a link that could lead anywhere."""
        for real, entry in self._entries.items():
            parent = real
            while entry and (parent := os.path.dirname(parent)) != "/":
                if self._entries.get(parent):
                    inner, outer = self._paths.display(real), self._paths.display(parent)
                    message = f"The patch puts {inner} inside {outer}, which it makes a file or a link."
                    raise ToolError(ErrorCode.NOT_A_DIRECTORY, message)

    def _source(self, change: FileChange) -> tuple[str | None, Entry]:
        if (path := change.source) is None:
            return None, Entry(content=b"")
        in_place = path == change.target
        real = self._resolve(path, follow=in_place and change.old_mode != LINK_MODE)
        self._require_allowed(real, path, change.source_access)
        entry = self._entries[real] if real in self._entries else self._from_disk(real, path, change)
        if entry is None and in_place and _only_fills(change):
            return None, Entry(content=b"")
        if entry is None:
            raise suggestions.not_found(path, real, self._paths)
        if entry.is_link != (change.old_mode == LINK_MODE) and (change.old_mode or change.hunks):
            is_, patch = ("is", "a regular file") if entry.is_link else ("is not", "one")
            raise ToolError(
                ErrorCode.NO_MATCH, f"{path} {is_} a symbolic link, but the patch is for {patch}."
            )
        return real, entry

    def _from_disk(self, real: str, path: str, change: FileChange) -> Entry | None:
        if suggestions.is_missing(real) or self._under_removed(real):
            return None
        status = os.lstat(real)
        if stat.S_ISLNK(status.st_mode):
            return Entry(real, is_link=True)
        require_regular(status, path)
        self._regular.add(real)
        if not change.is_copy:
            self._reads.check(real, path)
        return Entry(real)

    def _target(self, path: str) -> str:
        real = self._resolve(path, follow=False)
        self._require_allowed(real, path, Access.WRITE)
        if path.endswith("/"):
            raise ToolError(ErrorCode.NOT_A_FILE, f"{path} names a directory, not a regular file.")
        if real in self._entries:
            is_taken = self._entries[real] is not None
        else:
            # A directory may be replaced, if the patch empties it.
            is_taken = os.path.lexists(real) and not is_directory(real) and not self._under_removed(real)
        if is_taken:
            raise ToolError(
                ErrorCode.ALREADY_EXISTS,
                f"{path} already exists. Update it instead, or delete it earlier in the same patch.",
            )
        return real

    def _require_allowed(self, real: str, path: str, access: Access) -> None:
        if self._paths.rules:
            self._paths.rules.admit(real, self._paths.absolute(path), access)

    def _under_removed(self, real: str) -> bool:
        while (real := os.path.dirname(real)) != "/":
            if real in self._entries and not is_directory(real):
                return True
        return False

    def _resolve(self, path: str, *, follow: bool) -> str:
        """Resolve a path as the path policy does, but without following a link that the patch changes."""
        parts = self._paths.absolute(path).split("/")
        for count in range(2, len(parts) + 1) if self._entries else ():
            if os.path.islink(link := "/".join(parts[:count])):
                link = os.path.join(os.path.realpath(os.path.dirname(link)), parts[count - 1])
                if link in self._entries:
                    return self._beneath(link, parts[count:], path)
        return self._paths.resolve(path, follow=follow, writing=True)

    def _beneath(self, link: str, parts: list[str], path: str) -> str:
        real = os.path.normpath(os.path.join(link, *parts))
        reason = self._paths.denial(real)
        if reason is None and {"..", ".git"} & {part.lower() for part in parts}:
            reason = "it has .. or .git after a link that the patch changes"
        if reason is not None:
            raise ToolError(ErrorCode.PATH_BLOCKED, f"{path} is denied by the path policy: {reason}.")
        return real

    def _changed(self, change: FileChange, entry: Entry) -> tuple[Entry, Patched]:
        shown, patched = change.paths[0], Patched(b"", 0, 0)
        if change.is_copy:
            entry = Entry(None, self._content(entry, shown), entry.is_link, _is_executable(entry))
        if change.binary:
            entry = replace(entry, content=self._patch_binary(change, self._content(entry, shown)))
        elif change.hunks:
            named, masker = None if entry.is_link else self._encoding, self._call.session.masker
            document = Document.load(self._content(entry, shown), named, shown, masker, self._reserve)
            patched = apply_hunks(document, change, self._call.check)
            entry = replace(entry, content=patched.content)
        if change.target is None:
            self._require_emptied(change, entry)
        elif change.new_mode == LINK_MODE or entry.is_link:
            entry = self._as_link(entry, shown)
        elif change.new_mode is not None:
            entry = replace(entry, executable=bool(change.new_mode & stat.S_IXUSR))
        self._account(entry, shown)
        return entry, patched

    def _as_link(self, entry: Entry, shown: str) -> Entry:
        target = self._content(entry, shown)
        if not target or b"\0" in target:
            raise ToolError(ErrorCode.INVALID_PATCH, f"The patch gives the link {shown} no valid target.")
        return Entry(content=target, is_link=True)

    def _patch_binary(self, change: FileChange, old: bytes) -> bytes:
        from toolbay_agent.patches.binary import apply_binary, is_blob

        assert change.binary
        if change.source and change.old_blob and not is_blob(old, change.old_blob):
            message = f"{change.source} is not the file that the binary patch was made from."
            raise ToolError(ErrorCode.NO_MATCH, message)
        self._reserve(3 * (len(old) + min(change.binary.size, self._max_bytes)), change.paths[0])
        return apply_binary(old, change.binary, change.paths[0], self._max_bytes)

    def _require_emptied(self, change: FileChange, entry: Entry) -> None:
        """Raise if a deletion lists some of the file's lines, but not all."""
        lists_content = change.hunks or (change.old_blob or "").startswith(_EMPTY_BLOBS)
        if not lists_content:
            return
        rest = self._content(entry, change.paths[0])
        if rest and not ((marked := by_bom(rest)) and rest == marked.bom):
            message = (
                f"{change.source} has lines that the patch, which deletes it, does not list. Read it again."
            )
            raise ToolError(ErrorCode.NO_MATCH, message)

    def _content(self, entry: Entry, shown: str) -> bytes:
        if entry.content is not None or entry.origin is None:
            return entry.content or b""
        if entry.is_link:
            return os.fsencode(os.readlink(entry.origin))
        return read_for_change(entry.origin, shown, self._max_bytes, self._reserve)

    def _account(self, entry: Entry, shown: str) -> None:
        self._buffered_bytes += len(entry.content or b"")
        if self._buffered_bytes > MAX_BUFFERED_BYTES:
            message = f"With {shown}, the patch changes over {MAX_BUFFERED_BYTES} bytes of files. Split it."
            raise ToolError(ErrorCode.TOO_LARGE, message)


def _is_executable(entry: Entry) -> bool | None:
    if entry.executable is None and entry.origin and not entry.is_link:
        return bool(os.stat(entry.origin).st_mode & stat.S_IXUSR)
    return entry.executable


def _only_fills(change: FileChange) -> bool:
    """Whether a change is `@@ -0,0 +1,n @@` alone: how some programs, and models, write a new file."""
    hunks = change.hunks
    return len(hunks) == 1 and hunks[0].position == 0 and not hunks[0].side("-") and not change.old_blob


def _action(change: FileChange, source: str | None, target: str | None) -> Action:
    if source is None or target is None:
        return "added" if source is None else "deleted"
    return "updated" if source == target else "copied" if change.is_copy else "moved"
