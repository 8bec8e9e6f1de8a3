"""Detects changes to what no checkpoint stores, from sizes and times alone.

A fingerprint is a left-out Entry. The first half of its digest covers what a fork or a snapshot keeps. The
second half covers exact times, and counts only between fingerprints that one agent took, whose `uid` is the
same. Its `gid` is 1 if it covers only a part of a directory.
"""

import contextlib
import itertools
import os
import stat
import time
from collections import deque
from collections.abc import Callable, Container, Iterator

from toolbay_agent.checkpoints.store import DIGEST_BYTES, digest_of
from toolbay_agent.checkpoints.trees import Entry, Reason
from toolbay_agent.files.caches import is_cache

_HALF = DIGEST_BYTES // 2
_DIRECTORY = os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW
_GIT_NOISE = {b"objects", b"lfs", b"index", b"FETCH_HEAD", b"ORIG_HEAD", b"COMMIT_EDITMSG"}
"""What `git status` and its like rewrite, and what matters only once a ref points to it."""
_GIT_ENTRIES = 250
_COARSE_CLOCK = 5
"""CLOCK_REALTIME_COARSE, which file times are taken from."""
_LONGEST_TICK_MS = 20

_Listing = list[tuple[bytes, os.stat_result]]


def same(old: Entry, new: Entry) -> bool:
    compared = DIGEST_BYTES if old.uid == new.uid else _HALF
    return old.digest[:compared] == new.digest[:compared]


def is_partial(fingerprint: Entry) -> bool:
    return bool(fingerprint.gid)


class Fingerprints:
    """Takes fingerprints; one per agent. Paths are absolute, and a directory's ends in a slash."""

    def __init__(self) -> None:
        self._agent = int.from_bytes(os.urandom(4))
        self._began_ns = time.time_ns()
        self._newest_ns = 0

    def of_file(self, status: os.stat_result, reason: Reason) -> Entry:
        return self._of([(b"", status)], reason)

    def of_directory(
        self, path: bytes, reason: Reason, max_entries: int, skip: Container[bytes]
    ) -> tuple[Entry, _Listing]:
        """Fingerprint a directory's top levels, without caches or the directories in `skip`.

        Also return the entries that it covers, each after its directory.
        """
        seen, is_whole = _sample(path, max_entries, lambda inner: is_cache(inner) or inner + b"/" in skip)
        return self._of(seen, reason)._replace(gid=int(not is_whole)), seen

    def of_repository(self, path: bytes) -> Entry:
        """Fingerprint a repository's refs, their logs, its configuration and its hooks."""
        seen, _ = _sample(path, _GIT_ENTRIES, lambda inner: inner.rpartition(b"/")[2] in _GIT_NOISE)
        return self._of(seen, Reason.REPOSITORY)

    def settle(self, time_ns: int) -> None:
        """Wait until a write would get a later time than this and all seen so far. File times are coarse."""
        for _ in range(_LONGEST_TICK_MS):
            if time.clock_gettime_ns(_COARSE_CLOCK) > max(time_ns, self._newest_ns):
                break
            time.sleep(0.001)
        self._newest_ns = 0

    def change_times(self, path: bytes, skip: Container[bytes], check: Callable[[], None]) -> set[int]:
        """Collect the change time of everything in a directory, at any depth. This visits every entry."""
        times, pending = set[int](), [path]
        while pending:
            check()
            with contextlib.suppress(OSError):
                own_ns = self._changed_ns(os.lstat(directory := pending.pop()))
                for name, status in _listing(directory, None, lambda inner: inner + b"/" in skip):
                    if is_cache(directory + name):
                        # A new cache changes the time of its directory too.
                        own_ns = 0 if self._changed_ns(status) >= own_ns else own_ns
                    elif stat.S_ISDIR(status.st_mode):
                        pending.append(directory + name + b"/")
                    else:
                        times.add(self._changed_ns(status))
                times.add(own_ns)
        return times

    def _changed_ns(self, status: os.stat_result) -> int:
        """Return a file's change time. Before this agent began, `st_ctime_ns` may just date a copy."""
        changed_ns = status.st_ctime_ns
        return changed_ns if changed_ns > self._began_ns else min(changed_ns, status.st_mtime_ns)

    def _of(self, seen: _Listing, reason: Reason) -> Entry:
        portable, exact = [], []
        for name, status in seen:
            portable.append(b"%s\0%d" % (name, status.st_mode))
            if stat.S_ISREG(status.st_mode):
                portable.append(b"%d %d" % (status.st_size, status.st_mtime_ns // 10**9))
            # A directory's time moves with the caches in it, and a pipe's with each message.
            if stat.S_ISREG(status.st_mode) or stat.S_ISLNK(status.st_mode):
                exact.append(b"%d" % status.st_ctime_ns)
                self._newest_ns = max(self._newest_ns, status.st_ctime_ns)
        digest = digest_of(b"\0".join(portable))[:_HALF] + digest_of(b"\0".join(exact))[:_HALF]
        return Entry(0, reason, digest, self._agent)


def _sample(top: bytes, max_entries: int, omits: Callable[[bytes], bool]) -> tuple[_Listing, bool]:
    """List whole directories, level by level, while they fit. Also return whether that was all."""
    seen: _Listing = []
    pending = deque([b""])
    with contextlib.suppress(OSError):
        seen.append((b"", os.lstat(top)))
    while pending:
        inner = pending.popleft()
        with contextlib.suppress(OSError):
            found = _listing(top + inner, max_entries + 1 - len(seen), omits)
            if len(seen) + len(found) > max_entries:
                return seen, False
            seen += [(inner + name, status) for name, status in found]
            pending += [inner + name + b"/" for name, status in found if stat.S_ISDIR(status.st_mode)]
    return seen, True


def _listing(directory: bytes, limit: int | None, omits: Callable[[bytes], bool]) -> _Listing:
    fd = os.open(directory.rstrip(b"/") or b"/", _DIRECTORY)
    try:
        with os.scandir(fd) as entries:
            every = (os.fsencode(entry.name) for entry in entries)
            names = sorted(itertools.islice((name for name in every if not omits(directory + name)), limit))
        return list(_statuses(names, fd))
    finally:
        os.close(fd)


def _statuses(names: list[bytes], fd: int) -> Iterator[tuple[bytes, os.stat_result]]:
    for name in names:
        try:
            yield name, os.lstat(name, dir_fd=fd)
        except FileNotFoundError:
            continue
