"""What a git repository's own files say about ignoring. They are only ever read, and git is not needed."""

import bisect
import os
import re
import stat
import struct
import zlib
from collections.abc import Mapping

from toolbay_agent.policy import MIB

_MAX_TEXT_BYTES = MIB
_MAX_INDEX_BYTES = 256 * MIB
_STAT_BYTES = 40
_EXTENDED = 0x40
_EXCLUDES_FILE = re.compile(rb'(?im)^[ \t]*excludesfile[ \t]*=[ \t]*(?:"([^"\n]*)"|([^#;\r\n]*))')
_SHA256 = re.compile(rb"(?im)^[ \t]*objectformat[ \t]*=[ \t]*sha256")


def read_file(path: bytes, dir_fd: int | None = None, flags: int = 0, limit: int = _MAX_TEXT_BYTES) -> bytes:
    """Read the start of a regular file. Any other kind of file, or a missing one, reads as empty."""
    try:
        fd = os.open(path, os.O_RDONLY | os.O_NONBLOCK | flags, dir_fd=dir_fd)
    except (OSError, ValueError):
        return b""
    try:
        status = os.fstat(fd)
        return os.read(fd, min(status.st_size, limit)) if stat.S_ISREG(status.st_mode) else b""
    except OSError:
        return b""
    finally:
        os.close(fd)


class Repository:
    """A git repository. Kept between scans, so that its index is parsed only when it has changed."""

    def __init__(self, top: bytes) -> None:
        self.top = top
        """The top of the working tree, with a trailing slash."""
        self.excludes: list[bytes] = []
        """The text of the ignore files that are not in the tree, weakest first."""
        self._directory = b""
        self._hash_bytes = 20
        self._is_fresh = False
        self._stamp: tuple[int, ...] = ()
        self._tracked: list[bytes] = []
        self._key = 0

    def refresh(self, env: Mapping[str, str]) -> None:
        self._directory = self.top + b".git"
        if (pointer := read_file(self._directory)).startswith(b"gitdir:"):
            self._directory = os.path.join(self.top, pointer.removeprefix(b"gitdir:").strip())
        common = os.path.join(self._directory, read_file(self._directory + b"/commondir").strip())
        config = read_file(os.path.join(common, b"config"))
        self._hash_bytes = 32 if _SHA256.search(config) else 20
        self.excludes = [
            read_file(self._excludes_file(config, env)),
            read_file(os.path.join(common, b"info/exclude")),
        ]
        self._is_fresh = False

    def tracks(self, path: bytes) -> bool:
        """Whether the index has this file or submodule, or anything in this directory."""
        self.key()
        tracked, inner = self._tracked, path[len(self.top) :]
        at, under = bisect.bisect_left(tracked, inner), bisect.bisect_left(tracked, inner + b"/")
        return tracked[at : at + 1] == [inner] or b"".join(tracked[under : under + 1]).startswith(
            inner + b"/"
        )

    def key(self) -> int:
        """Return a checksum of the set of tracked paths."""
        if not self._is_fresh:
            index = self._directory + b"/index"
            try:
                status = os.stat(index)
                stamp: tuple[int, ...] = (status.st_ino, status.st_size, status.st_ctime_ns)
            except (OSError, ValueError):
                stamp = ()
            if stamp != self._stamp:
                self._tracked = _paths_in(read_file(index, limit=_MAX_INDEX_BYTES), self._hash_bytes)
                self._stamp, self._key = stamp, zlib.crc32(b"\0".join(self._tracked))
            self._is_fresh = True
        return self._key

    def _excludes_file(self, own_config: bytes, env: Mapping[str, str]) -> bytes:
        home = os.fsencode(env.get("HOME") or "/")
        xdg = os.fsencode(env.get("XDG_CONFIG_HOME") or "") or home + b"/.config"
        configs = map(read_file, (b"/etc/gitconfig", xdg + b"/git/config", home + b"/.gitconfig"))
        if not (found := _EXCLUDES_FILE.findall(b"\n".join([*configs, own_config]))):
            return xdg + b"/git/ignore"
        path: bytes = found[-1][0] or found[-1][1].strip()
        return home + path[1:] if path.startswith(b"~/") else os.path.join(self.top, path)


def _paths_in(index: bytes, hash_bytes: int) -> list[bytes]:
    """List the sorted paths in an index of version 2, 3 or 4, as far as it can be read."""
    paths: list[bytes] = []
    try:
        signature, version, count = struct.unpack_from(">4sII", index)
        at, path = 12, b""
        for _ in range(count if signature == b"DIRC" else 0):
            flags = at + _STAT_BYTES + hash_bytes
            start = flags + (4 if index[flags] & _EXTENDED else 2)
            if version < 4:
                end = index.index(0, start)
                path = index[start:end]
                at += (end - at + 8) & ~7
            else:
                dropped = index[start] & 0x7F
                while index[start] & 0x80 and dropped <= len(path):
                    start += 1
                    dropped = (dropped + 1) << 7 | index[start] & 0x7F
                end = index.index(0, start + 1)
                path = path[: len(path) - dropped] + index[start + 1 : end]
                at = end + 1
            paths.append(path)
    except (struct.error, IndexError, ValueError):
        pass
    return sorted(paths)
