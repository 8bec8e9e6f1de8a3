"""Which files the sandbox's other processes can write to without opening them again."""

import contextlib
import os
import re
import stat
import time
from collections.abc import Iterator

from toolbay_agent.processes.descendants import stat_fields

_SHARED_MAPPING = re.compile(rb"(?m)^\S+ ...s \S+ \S+ (\d+) +(.*)$")
_ROUNDS = 6
_RETRY_S = 0.001


def open_for_writing() -> set[tuple[int, int]]:
    """Return the device and inode of each file that is open for writing, as far as processes show it."""
    found = set()
    for pid in other_pids():
        with contextlib.suppress(OSError):
            for status in _descriptors(pid):
                found.add((status.st_dev, status.st_ino))
    return found


def writable_inodes() -> set[int] | None:
    """Return the inodes that are open for writing or in a shared mapping. None if a process may hide some."""
    inodes, done = set[int](), set[str]()
    # A process can hand its files to a child and exit, so it takes a listing in which none is new.
    for _ in range(_ROUNDS):
        if not (pending := other_pids() - done):
            return inodes
        for pid in pending:
            with contextlib.suppress(OSError):
                # In this order, since a descriptor can become a mapping, and not the other way round.
                files = [each for each in _descriptors(pid) if stat.S_ISREG(each.st_mode)]
                inodes.update(each.st_ino for each in files if each.st_nlink)
                inodes.update(_mappings(pid))
                done.add(pid)
            if pid not in done and _has_ended(pid):
                done.add(pid)
        if not pending <= done:
            # A process is also closed to us for a moment while it starts or exits.
            time.sleep(_RETRY_S)
    return None


def other_pids() -> set[str]:
    return set(filter(str.isdecimal, os.listdir("/proc"))) - {str(os.getpid())}


def _descriptors(pid: str) -> Iterator[os.stat_result]:
    for fd in os.listdir(f"/proc/{pid}/fd"):
        link = f"/proc/{pid}/fd/{fd}"
        with contextlib.suppress(FileNotFoundError):
            # The link's own mode tells how the file was opened.
            if os.lstat(link).st_mode & stat.S_IWUSR and os.readlink(link).startswith("/"):
                yield os.stat(link)


def _mappings(pid: str) -> Iterator[int]:
    with open(f"/proc/{pid}/maps", "rb", buffering=0) as file:
        if not (maps := file.read()):
            # It is exiting, or its first thread has, and has not yet closed the files that it had.
            raise ProcessLookupError
    for inode, path in _SHARED_MAPPING.findall(maps):
        yield int(inode)
        # On overlayfs that number can be the one of the file beneath.
        with contextlib.suppress(OSError):
            yield os.lstat(path.replace(rb"\012", b"\n")).st_ino


def _has_ended(pid: str) -> bool:
    fields = stat_fields(pid)
    return not fields or (fields[0] in (b"Z", b"X") and int(fields[17]) <= 1)
