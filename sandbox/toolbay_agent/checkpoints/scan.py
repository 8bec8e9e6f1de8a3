"""Stores the workspace as a tree. An unchanged entry costs one `lstat`, or none if a watch vouches for it."""

import errno
import operator
import os
import stat
import time
from array import array
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field

from toolbay_agent.checkpoints.ignore_rules import IgnoreLoader, Rules
from toolbay_agent.checkpoints.listing import Listing, names_among, names_in
from toolbay_agent.checkpoints.permissions import TO_READ, Directory, open_file
from toolbay_agent.checkpoints.stat_cache import UNSETTLED, Folder, Run, StatCache, stamp_fields, stamp_of
from toolbay_agent.checkpoints.store import Store
from toolbay_agent.checkpoints.trees import (
    BLOCK_BYTES,
    Entry,
    Reason,
    entries_in,
    entries_of,
    put_leaf,
    put_leaves,
    split,
)
from toolbay_agent.checkpoints.watches import Node, Part, Subtree, Watches
from toolbay_agent.errors import ErrorCode, ToolError
from toolbay_agent.layout import TOOLBAY_DIR

MAX_ENTRIES = 500_000
MAX_DEPTH = 200

NEVER_ENTERED = {os.fsencode(f"{path}/") for path in (TOOLBAY_DIR, "/proc", "/sys", "/dev")}
_UNREADABLE = (errno.EACCES, errno.EPERM, errno.ELOOP, errno.ENOTDIR, errno.ENXIO, errno.EINVAL)
"""Denied, or replaced by another kind of thing since it was listed."""
_IGNORED = Entry.left_out(Reason.IGNORED)
_links_of = operator.attrgetter("st_nlink")

Known = dict[bytes, tuple[int, Entry]]


class NotOpened(OSError):
    """A failure to open a scanned file, as opposed to a failure of the store."""


@dataclass(kw_only=True)
class Scan:
    """One pass over the files. Paths are absolute, and a directory's ends in a slash."""

    store: Store
    stat_cache: StatCache
    ignore_loader: IgnoreLoader | None
    """None to include ignored files."""
    max_file_bytes: int
    check: Callable[[], None]
    """Raises to end the scan. What it has read by then is not read again."""
    watches: Watches | None = None
    files: int = 0
    entries: int = 0
    """Files and directories."""
    skipped: list[tuple[bytes, Reason]] = field(default_factory=list)
    """What is left out although git does not ignore it."""
    _caches: list[bytes] = field(default_factory=list)
    """The ignored paths that a subclass only names, so that they need no watch."""
    _unwatched: int = 0
    """How often it has met something that the next scan must look at, even if there is no event."""
    _index_uses: int = 0
    """How often git's index has had a say in what is ignored."""
    _seen: set[bytes] = field(default_factory=set)
    _reused: set[bytes] = field(default_factory=set)
    _began_ns: int = field(default_factory=time.time_ns)

    def run(self, path: bytes, also: bytes | None = None) -> Entry | None:
        """Store a directory, if it exists. Paths in the tree `also` are included even if they are ignored."""
        try:
            top = Directory.open(path, None, TO_READ)
        except FileNotFoundError:
            return None
        try:
            rules = self.ignore_loader.above(path) if self.ignore_loader else Rules()
            if node := self.watches.top(path, top.status) if self.watches else None:
                top = self._watched(top, node)
            tree = self._tree(top, node, path, rules, also, 0)
        finally:
            top.close()
        return Entry(top.status.st_mode, 0, tree, top.status.st_uid, top.status.st_gid)

    def finish(self) -> None:
        """Forget the directories that no `run` has found."""
        folders = self.stat_cache.folders
        if len(folders) > self.entries - self.files:
            for path in folders.keys() - self._seen:
                if self._reused.isdisjoint(directories_of(path)):
                    del folders[path]
        self.stat_cache.save_if_due()

    def _note_folder(
        self, directory: Directory, node: Node | None, path: bytes, folder: Folder, depth: int
    ) -> None:
        """Let a subclass see each directory, before its subdirectories."""

    def _note_links(self, path: bytes, names: Iterable[bytes], statuses: Iterable[os.stat_result]) -> None:
        """Let a subclass see files of one directory, when some of them have several hard links."""

    def _can_reuse(self, subtree: Subtree, rules: Rules) -> bool:
        """Whether a subtree in which nothing has changed would be stored as it was."""
        return _has_rules(subtree, rules)

    def _tree(
        self,
        directory: Directory,
        node: Node | None,
        path: bytes,
        outer: Rules,
        also: bytes | None,
        depth: int,
    ) -> bytes:
        self._count(0, directories=1)
        self._seen.add(path)
        folder, rules, known = self._folder(directory, node, path, outer)
        if node:
            node.note_listed(directory.fd, folder)
            # A repository's rules come from files that are not watched.
            self._unwatched += folder.is_top or node.listing.found is None
        self._index_uses += folder.tracked_key is not None
        for index, run in enumerate(folder.runs):
            part = node.runs[run.names] if node else None
            if part and part.found == run.leaf:
                self._count(run.names.count(b"/") + 1)
            else:
                folder.runs[index] = self._refreshed(run, part, directory.fd, path, known)
                self._unwatched += not (part and part.found)
        self._note_folder(directory, node, path, folder, depth)
        wanted = entries_of(self.store, also) if also else {}
        names, ignored, others = folder.directories, folder.ignored, {}
        if wanted and ignored:
            others, ignored = entries_in(self.store, ignored), []
            names = names + self._take_ignored(others, wanted, directory.fd, path)
        for marked in names:
            name = marked.removesuffix(b"/")
            inner = rules if name == marked else rules.for_ignored_directory()
            also_tree = wanted[name].digest if name in wanted and wanted[name].is_directory else None
            if entry := self._subdirectory(directory.fd, node, path, name, inner, also_tree, depth + 1):
                others[name] = entry
        leaves = (
            [run.leaf for run in folder.runs] + ignored + (put_leaves(self.store, others) if others else [])
        )
        return self.store.put(b"".join(leaves))

    def _subdirectory(
        self,
        parent: int,
        above: Node | None,
        path: bytes,
        name: bytes,
        rules: Rules,
        also: bytes | None,
        depth: int,
    ) -> Entry | None:
        node = above.children.get(name) if above else None
        if node and node.subtree and self._can_reuse(node.subtree, rules):
            return self._reuse(node.subtree, path + name + b"/")
        if path + name + b"/" in NEVER_ENTERED:
            return _IGNORED
        if depth > MAX_DEPTH:
            return self._skip(path + name, Reason.TOO_DEEP)
        try:
            directory = Directory.open(name, parent, TO_READ)
        except OSError as error:
            return self._failed(path + name, error)
        files, entries, caches = self.files, self.entries, len(self._caches)
        unwatched, index_uses = self._unwatched, self._index_uses
        try:
            if node := above.child(name, directory.status) if above else None:
                directory, node.subtree = self._watched(directory, node), None
            tree = self._tree(directory, node, path + name + b"/", rules, also, depth)
        finally:
            directory.close()
        entry = Entry(directory.status.st_mode, 0, tree, directory.status.st_uid, directory.status.st_gid)
        if node and self._unwatched == unwatched:
            files, entries = self.files - files, self.entries - entries
            tracked_key = rules.tracked_key() if self._index_uses > index_uses else None
            node.subtree = Subtree(
                entry, rules.key, tracked_key, files, entries - files, self._caches[caches:]
            )
        return entry

    def _reuse(self, subtree: Subtree, path: bytes) -> Entry:
        self._count(subtree.files, subtree.directories)
        self._reused.add(path)
        self._caches += subtree.caches
        self._index_uses += subtree.tracked_key is not None
        return subtree.entry

    def _watched(self, directory: Directory, node: Node) -> Directory:
        """Watch a directory, and return it with a status from which any change has an event."""
        if self.watches and not directory.was_chmodded and self.watches.watch_directory(node, directory.fd):
            return directory._replace(status=os.fstat(directory.fd))
        return directory

    def _take_ignored(
        self, ignored: dict[bytes, Entry], wanted: dict[bytes, Entry], fd: int, path: bytes
    ) -> list[bytes]:
        """Replace the marks of wanted files with their entries, and return the wanted directories."""
        directories = []
        for name in ignored.keys() & wanted.keys():
            if wanted[name].mode and (status := status_in(name, fd)):
                if not stat.S_ISDIR(status.st_mode):
                    ignored[name] = self._file(name, fd, path, status) or _IGNORED
                elif wanted[name].is_directory:
                    directories.append(name + b"/")
        return directories

    def _folder(
        self, directory: Directory, node: Node | None, path: bytes, outer: Rules
    ) -> tuple[Folder, Rules, Known]:
        """Return a directory's current listing, its rules, and cached entries of files that changed runs."""
        old, names, fd = self.stat_cache.folders.get(path), None, directory.fd
        touched = node.touched_since(old.listing) if node and old else None
        if old and (touched is not None or old.stamp == hash(stamp_fields(directory.status))):
            stamp, key, is_top, has_file = old.stamp, old.listing, old.is_top, old.has_ignore_file
        else:
            names = names_in(fd)
            stamp, key = stamp_of(directory.status, self._began_ns), hash(names)
            is_top, has_file = ".git" in names or ".git/" in names, ".gitignore" in names
        rules = outer
        if self.ignore_loader and (is_top or has_file):
            rules = self.ignore_loader.inside(outer, path, is_top=is_top, has_file=has_file, fd=fd)
        if not (old and old.listing == key and _has_rules(old, rules)):
            names = names_in(fd) if names is None else names
            key, listing, added = hash(names), Listing(), frozenset(map(os.fsencode, names))
        elif touched:
            listing, added = Listing.of(old, self.store, without=touched), names_among(touched, fd)
            stamp, key = UNSETTLED, hash((key, touched, added))
        else:
            old.stamp, old.is_top, old.has_ignore_file = stamp, is_top, has_file
            return old, rules, {}
        listing.add(added, path, rules, self.check)
        earlier = {run.names: run for run in old.runs} if old else {}
        runs = [earlier.pop(joined, Run(joined)) for joined in map(b"/".join, split(listing.files))]
        known = {name: seen for run in earlier.values() for name, seen in self._known(run).items()}
        ignored = put_leaves(self.store, dict.fromkeys(listing.ignored, _IGNORED))
        folder = Folder(
            stamp, key, is_top, has_file, rules.key, listing.tracked_key, runs, listing.directories, ignored
        )
        self.stat_cache.folders[path] = folder
        return folder, rules, known

    def _refreshed(self, run: Run, part: Part | None, fd: int, path: bytes, moved: Known) -> Run:
        names = run.names.split(b"/")
        self._count(len(names))
        lstat = os.lstat
        try:
            # Nearly all of a scan's time is spent on these lines.
            found = [lstat(name, dir_fd=fd) for name in names]
        except OSError:
            return self._reread(run, names, [_status_or_error(name, fd) for name in names], fd, path, moved)
        unwatched = self._unwatched
        if max(map(_links_of, found)) > 1:
            self._unwatched += 1
            self._note_links(path, names, found)
        if array("q", map(hash, map(stamp_fields, found))).tobytes() != run.stamps:
            run = self._reread(run, names, found, fd, path, moved)
        if self.watches and part and self._unwatched == unwatched:
            self.watches.watch_entries(part, run.leaf, fd, names, found)
        return run

    def _reread(
        self,
        run: Run,
        names: list[bytes],
        statuses: Sequence[os.stat_result | OSError],
        fd: int,
        path: bytes,
        moved: Known,
    ) -> Run:
        known = self._known(run) or moved
        stamps, entries = array("q"), []
        for name, status in zip(names, statuses, strict=True):
            entry: Entry | None
            if isinstance(status, OSError):
                stamp, entry = UNSETTLED, self._failed(path + name, status)
            else:
                stamp, entry = known.get(name, (UNSETTLED, None))
                if stamp != hash(stamp_fields(status)):
                    stamp, entry = stamp_of(status, self._began_ns), self._file(name, fd, path, status)
            stamps.append(stamp if entry and entry.mode else UNSETTLED)
            if entry:
                entries.append((name, entry))
        return Run(run.names, stamps.tobytes(), put_leaf(self.store, entries))

    def _known(self, run: Run) -> Known:
        if not run.leaf:
            return {}
        entries = entries_in(self.store, [run.leaf])
        stamps = zip(run.names.split(b"/"), array("q", run.stamps), strict=True)
        return {name: (stamp, entries[name]) for name, stamp in stamps if name in entries}

    def _file(self, name: bytes, parent: int, path: bytes, status: os.stat_result) -> Entry | None:
        is_link = stat.S_ISLNK(status.st_mode)
        if not (is_link or stat.S_ISREG(status.st_mode)):
            return self._skip(path + name, Reason.SPECIAL)
        if status.st_size > self.max_file_bytes and not is_link:
            return self._skip(path + name, Reason.TOO_LARGE)
        try:
            return self._read(name, parent, status)
        except NotOpened as failure:
            return self._failed(path + name, failure)

    def _read(self, name: bytes, parent: int | None, status: os.stat_result) -> Entry:
        """Store a file or a link."""
        try:
            is_link = stat.S_ISLNK(status.st_mode)
            source = os.readlink(name, dir_fd=parent) if is_link else open_file(name, parent, status)
        except OSError as error:
            raise NotOpened(error.errno, error.strerror) from None
        if isinstance(source, bytes):
            size, digest = len(source), self.store.put(source)
        else:
            try:
                if not stat.S_ISREG(os.fstat(source).st_mode):
                    raise NotOpened(errno.EINVAL, os.strerror(errno.EINVAL))
                size, digest = self._content(source, status.st_size)
            finally:
                os.close(source)
        return Entry(status.st_mode, size, digest, status.st_uid, status.st_gid)

    def _content(self, fd: int, expected: int) -> tuple[int, bytes]:
        """Store a file's content. Read only up to the stamped size, in case the file keeps growing."""
        size, blocks = 0, []
        while size < expected:
            self.check()
            wanted, block = min(BLOCK_BYTES, expected - size), b""
            while len(block) < wanted and (more := os.read(fd, wanted - len(block))):
                block += more
            if block:
                blocks.append(self.store.put(block))
            size += len(block)
            if len(block) < wanted:
                break
        self.stat_cache.note_read(1 + 16 * size // BLOCK_BYTES)
        return size, blocks[0] if len(blocks) == 1 else self.store.put(b"".join(blocks))

    def _failed(self, path: bytes, error: OSError) -> Entry | None:
        if error.errno == errno.ENOENT:
            self._unwatched += 1
            return None
        if error.errno not in _UNREADABLE:
            raise error
        return self._skip(path, Reason.UNREADABLE)

    def _skip(self, path: bytes, reason: Reason) -> Entry:
        self._unwatched += 1
        self.skipped.append((path, reason))
        return Entry.left_out(reason)

    def _count(self, files: int, directories: int = 0) -> None:
        self.check()
        self.files += files
        self.entries += files + directories
        if self.entries > MAX_ENTRIES:
            raise ToolError(
                ErrorCode.TOO_LARGE,
                f"A checkpoint holds at most {MAX_ENTRIES} files and directories, and the workspace has "
                "more. List what is generated in a .gitignore.",
            )


def directories_of(path: bytes) -> list[bytes]:
    """List each start of a path that ends in a slash."""
    return [path[: at + 1] for at, byte in enumerate(path) if byte == ord("/")]


def _has_rules(seen: Folder | Subtree, rules: Rules) -> bool:
    return seen.rules_key == rules.key and (
        seen.tracked_key is None or seen.tracked_key == rules.tracked_key()
    )


def _status_or_error(name: bytes, fd: int) -> os.stat_result | OSError:
    try:
        return os.lstat(name, dir_fd=fd)
    except OSError as error:
        return error


def status_in(name: bytes, fd: int) -> os.stat_result | None:
    found = _status_or_error(name, fd)
    return None if isinstance(found, OSError) else found
