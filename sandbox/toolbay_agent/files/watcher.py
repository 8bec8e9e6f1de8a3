"""Follows the changes in a directory tree with inotify."""

import contextlib
import errno
import os
from collections.abc import Collection, Iterator

from toolbay_agent.errors import ErrorCode, ToolError
from toolbay_agent.files import inotify
from toolbay_agent.files.temp_files import TEMPORARY_NAME
from toolbay_agent.models.files import FileChange
from toolbay_agent.poller import wait
from toolbay_agent.realpath import is_under
from toolbay_agent.rules.access import Access
from toolbay_agent.rules.path_rules import PathRules

_MOVES = inotify.MOVED_FROM | inotify.MOVED_TO | inotify.MOVE_SELF
_WANTED = inotify.MODIFY | inotify.ATTRIB | inotify.CREATE | inotify.DELETE | _MOVES
_MOVE_WAIT_S = 0.01
_MAX_NAMED_GAPS = 100


class Watcher:
    def __init__(
        self,
        root: str,
        *,
        recursive: bool,
        exclude: Collection[str],
        max_directories: int,
        rules: PathRules | None = None,
    ) -> None:
        self.ended = False
        """Set once the root itself is gone."""
        self._root = root
        self._identity = os.stat(root)
        self._recursive = recursive
        self._exclude = exclude
        self._max_directories = max_directories
        self._rules = rules
        self._has_denied = self._reported_denied = False
        self._paths: dict[int, str] = {}
        try:
            self._inotify = inotify.Inotify()
        except OSError as error:
            message = f"The host has no inotify instance to spare: {error.strerror}."
            raise ToolError(ErrorCode.LIMIT_REACHED, message) from None
        self.fd = self._inotify.fd

    def close(self) -> None:
        self._inotify.close()

    def start(self) -> list[FileChange]:
        """Put the watch in place. Raises if the root itself can't be watched."""
        self._add(self._root)
        gaps = list(self._descend(self._root, notify=False))
        return [FileChange(type="ready", path=self._root), *gaps, *self._denial()]

    def changes(self) -> Iterator[FileChange]:
        """Yield what has happened since the last call. Call it when `fd` is readable."""
        records = self._inotify.read()
        # The kernel queues the two halves of a rename one after the other, not at once.
        if records[-1].mask & inotify.MOVED_FROM and wait(read=[self.fd], timeout_s=_MOVE_WAIT_S):
            records += self._inotify.read()
        arrivals = {record.cookie: record for record in records if record.mask & inotify.MOVED_TO}
        paired = set()
        for record in records:
            if record.mask & inotify.MOVED_FROM and (arrival := arrivals.get(record.cookie)):
                old, new = self._path_of(record), self._path_of(arrival)
                if old and new:
                    paired.add(arrival)
                    yield from self._moved(old, new, bool(record.mask & inotify.IS_DIRECTORY))
                    continue
            if record not in paired and not self.ended:
                yield from self._single(record)
        yield from self._denial()

    def check_root(self) -> list[FileChange]:
        """Report a lost root. Call it when idle: inotify misses a moved parent and a removed root in use."""
        with contextlib.suppress(OSError):
            if os.path.samestat(os.stat(self._root), self._identity):
                return []
        return [self._end()]

    def _path_of(self, record: inotify.Event) -> str | None:
        if record.watch not in self._paths or not record.name:
            return None
        path = os.path.join(self._paths[record.watch], record.name)
        return None if self._hides(record.name, path) else path

    def _hides(self, name: str, path: str) -> bool:
        # A temporary file is not reported: the file shows up once it is whole.
        if name in self._exclude or TEMPORARY_NAME.fullmatch(name):
            return True
        is_denied = bool(self._rules and self._rules.objection(path, Access.NAME))
        self._has_denied |= is_denied
        return is_denied

    def _denial(self) -> Iterator[FileChange]:
        """Report, once, that the feed has met a path that it may not name."""
        if self._has_denied and not (self._reported_denied or self.ended):
            self._reported_denied = True
            yield FileChange(type="unwatched", path=self._root, reason="A rule denies some paths in it.")

    def _single(self, record: inotify.Event) -> Iterator[FileChange]:
        is_directory = bool(record.mask & inotify.IS_DIRECTORY)
        if record.mask & inotify.OVERFLOW:
            yield from self._recover()
        elif (
            record.mask & (inotify.IGNORED | inotify.MOVE_SELF)
            and self._paths.get(record.watch) == self._root
        ):
            yield self._end()
        elif record.mask & inotify.IGNORED:
            self._paths.pop(record.watch, None)
        elif not (path := self._path_of(record)):
            return
        elif record.mask & (inotify.CREATE | inotify.MOVED_TO):
            yield FileChange(type="created", path=path, is_directory=is_directory)
            if is_directory:
                yield from self._watch_new(path)
        elif record.mask & (inotify.DELETE | inotify.MOVED_FROM):
            if is_directory and record.mask & inotify.MOVED_FROM:
                self._drop(self._watches_under(path))
            yield FileChange(type="deleted", path=path, is_directory=is_directory)
        else:
            yield FileChange(type="modified", path=path, is_directory=is_directory)

    def _moved(self, old: str, new: str, is_directory: bool) -> Iterator[FileChange]:
        yield FileChange(type="moved", path=new, previous_path=old, is_directory=is_directory)
        if is_directory:
            for watch in self._watches_under(old):
                self._paths[watch] = new + self._paths[watch][len(old) :]
            # It, or a directory in it, may have been made and moved before it could be watched.
            yield from self._watch_new(new)

    def _recover(self) -> Iterator[FileChange]:
        """Rebuild all watches after an overflow: lost events may have made, moved or removed directories."""
        before, self._paths = self._paths, {}
        try:
            _, *gaps = self.start()
        except OSError:
            gaps = [self._end()]
        self._drop(before.keys() - self._paths.keys())
        yield FileChange(type="overflow", path=self._root)
        yield from gaps

    def _end(self) -> FileChange:
        self.ended = True
        return FileChange(type="deleted", path=self._root)

    def _watch_new(self, directory: str) -> Iterator[FileChange]:
        if self._recursive:
            yield from self._descend(directory, notify=True)

    def _descend(self, top: str, *, notify: bool) -> Iterator[FileChange]:
        """Watch the directories of a tree. With `notify`, report what was in each before its watch."""
        pending = [top] if self._recursive else []
        gaps = 0
        while pending:
            directory = pending.pop()
            try:
                is_new = self._add(directory)
                with os.scandir(directory) as entries:
                    for entry in (entry for entry in entries if not self._hides(entry.name, entry.path)):
                        is_directory = entry.is_dir(follow_symlinks=False)
                        if notify and is_new:
                            yield FileChange(type="created", path=entry.path, is_directory=is_directory)
                        if is_directory and len(pending) <= self._max_directories:
                            pending.append(entry.path)
            except (FileNotFoundError, NotADirectoryError):
                continue
            except ToolError as error:
                yield FileChange(type="unwatched", path=top, reason=error.message)
                return
            except OSError as error:
                gaps += 1
                if gaps <= _MAX_NAMED_GAPS:
                    path = directory if gaps < _MAX_NAMED_GAPS else top
                    yield FileChange(type="unwatched", path=path, reason=ToolError.from_os(error).message)

    def _add(self, directory: str) -> bool:
        """Watch a directory, and return whether it was not watched before."""
        mask = _WANTED | inotify.ONLY_DIRECTORY | inotify.DONT_FOLLOW | inotify.EXCLUDE_UNLINKED
        try:
            watch = self._inotify.add(os.fsencode(directory), mask)
        except OSError as error:
            if error.errno == errno.ENOSPC:
                raise ToolError(ErrorCode.LIMIT_REACHED, "The host has no inotify watch to spare.") from None
            raise
        if watch in self._paths:
            return False
        if len(self._paths) >= self._max_directories:
            self._drop([watch])
            message = f"A feed watches at most {self._max_directories} directories. Exclude some."
            raise ToolError(ErrorCode.LIMIT_REACHED, message)
        self._paths[watch] = directory
        return True

    def _watches_under(self, directory: str) -> list[int]:
        return [watch for watch, path in self._paths.items() if is_under(path, directory)]

    def _drop(self, watches: Collection[int]) -> None:
        for watch in watches:
            self._inotify.remove(watch)
            self._paths.pop(watch, None)
