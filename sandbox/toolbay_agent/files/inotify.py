"""A binding of Linux's inotify."""

import ctypes
import os
import struct
from typing import NamedTuple

MODIFY, ATTRIB, CLOSE_WRITE, MOVED_FROM, MOVED_TO, CREATE, DELETE = 0x2, 0x4, 0x8, 0x40, 0x80, 0x100, 0x200
MOVE_SELF, OVERFLOW, IGNORED = 0x800, 0x4000, 0x8000
ONLY_DIRECTORY, DONT_FOLLOW, EXCLUDE_UNLINKED = 1 << 24, 1 << 25, 1 << 26
IS_DIRECTORY, ONE_SHOT = 1 << 30, 1 << 31

_EVENT = struct.Struct("iIII")
_READ_BYTES = 64 * 1024


class Event(NamedTuple):
    watch: int
    mask: int
    cookie: int
    name: str


class Inotify:
    """One instance. The host limits instances and watches for each user; past that, OSError is raised."""

    def __init__(self) -> None:
        self._libc = ctypes.CDLL(None, use_errno=True)
        self.fd: int = self._libc.inotify_init1(os.O_NONBLOCK | os.O_CLOEXEC)
        if self.fd < 0:
            raise OSError(number := ctypes.get_errno(), os.strerror(number))

    def close(self) -> None:
        os.close(self.fd)

    def add(self, path: bytes, mask: int) -> int:
        """Watch an inode, and return the watch's number. An inode that is watched already keeps its own."""
        watch: int = self._libc.inotify_add_watch(self.fd, path, mask)
        if watch < 0:
            raise OSError(number := ctypes.get_errno(), os.strerror(number), os.fsdecode(path))
        return watch

    def remove(self, watch: int) -> None:
        self._libc.inotify_rm_watch(self.fd, watch)

    def read(self) -> list[Event]:
        """Take the next events from the queue, without waiting. The list is empty only if the queue is."""
        try:
            data, at, events = os.read(self.fd, _READ_BYTES), 0, []
        except BlockingIOError:
            return []
        while at < len(data):
            watch, mask, cookie, length = _EVENT.unpack_from(data, at)
            at += _EVENT.size + length
            events.append(Event(watch, mask, cookie, os.fsdecode(data[at - length : at].rstrip(b"\0"))))
        return events
