"""Objects, each named by the hash of its content, in append-only pack files.

A file for each object would make a first checkpoint several times slower, and give the engine twice as
many files to measure and to copy.
"""

import contextlib
import os
import struct
import zlib

# Not hashlib, which loads OpenSSL and makes the agent several megabytes larger.
from _blake2 import blake2b
from collections.abc import Container, Iterable

from toolbay_agent.errors import ErrorCode, ToolError
from toolbay_agent.growth import require_room
from toolbay_agent.policy import MIB

DIGEST_BYTES = 16

_HEADER = struct.Struct(f"<{DIGEST_BYTES}sI?")
"""The digest, the bytes that follow, and whether they are compressed."""
_PACK_BYTES = 8 * MIB
_SAMPLE_BYTES = 4096
_TOLERATED_WASTE = 1 / 8


class Damaged(ToolError):
    def __init__(self) -> None:
        message = "The checkpoint's data is damaged: something changed the files under /.toolbay/state."
        super().__init__(ErrorCode.IO_ERROR, message)


def digest_of(content: bytes) -> bytes:
    return blake2b(content, digest_size=DIGEST_BYTES).digest()


class Store:
    """The object store. One thread uses it at a time, and calls `close` when it is done."""

    def __init__(self, directory: str) -> None:
        self._directory = directory
        self._locations: dict[bytes, int] = {}
        """Pack, offset and length in one number, which takes a third of the memory of a tuple."""
        self._sizes: dict[int, int] = {}
        self._unsynced: set[int] = set()
        self._fds: dict[int, int] = {}
        self._tail = 0
        self.size_bytes = 0
        for pack in sorted(self._packs_on_disk()):
            self._index(pack)

    def __contains__(self, digest: object) -> bool:
        return digest in self._locations

    def is_intact(self) -> bool:
        """Whether the packs on disk are still the ones that it has indexed."""
        return self._packs_on_disk() == self._sizes.keys()

    def put(self, content: bytes) -> bytes:
        digest = digest_of(content)
        if digest not in self._locations:
            packed = _compressed(content)
            body = packed or content
            require_room(_HEADER.size + len(body))
            self._append(digest, _HEADER.pack(digest, len(body), packed is not None) + body)
        return digest

    def get(self, digest: bytes) -> bytes:
        with contextlib.suppress(KeyError, FileNotFoundError, struct.error, zlib.error):
            record = self._record(digest)
            body = record[_HEADER.size :]
            content = zlib.decompress(body) if _HEADER.unpack_from(record)[2] else body
            if digest_of(content) == digest:
                return content
        # Forgotten, so that the same content is stored anew when it is next seen.
        self._locations.pop(digest, None)
        raise Damaged

    def size_of(self, digests: Iterable[bytes]) -> int:
        """Add up the bytes that these objects take on disk."""
        return sum(_unpacked(self._locations.get(digest, 0))[2] for digest in digests)

    def keep_only(self, live: Container[bytes], max_bytes: int) -> None:
        """Free the space of all other objects, tolerating a little waste if it fits in `max_bytes`."""
        self._locations = {digest: location for digest, location in self._locations.items() if digest in live}
        members: dict[int, list[bytes]] = {pack: [] for pack in self._sizes}
        for digest, location in self._locations.items():
            members[_unpacked(location)[0]].append(digest)
        used = {pack: self.size_of(digests) for pack, digests in members.items()}
        self._tail += 1
        # The emptiest first: on a full disk they make the room for the others.
        for pack in sorted(members, key=used.__getitem__):
            tolerated = _TOLERATED_WASTE * self._sizes[pack] if self.size_bytes <= max_bytes else 0
            if not used[pack] or self._sizes[pack] - used[pack] > tolerated:
                for digest in members[pack]:
                    self._append(digest, self._record(digest))
                self.sync()
                self.close()
                os.unlink(self._path(pack))
                self.size_bytes -= self._sizes.pop(pack)

    def sync(self) -> None:
        """Flush the packs to disk. Call this before the only other copy of anything is destroyed."""
        for pack in self._unsynced & self._sizes.keys():
            os.fsync(self._open(pack))
        self._unsynced.clear()

    def close(self) -> None:
        while self._fds:
            os.close(self._fds.popitem()[1])

    def _append(self, digest: bytes, record: bytes) -> None:
        if self._sizes.get(self._tail, 0) >= _PACK_BYTES:
            self._tail += 1
        pack = self._tail
        if pack not in self._sizes:
            os.makedirs(self._directory, exist_ok=True)
            os.close(os.open(self._path(pack), os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600))
            self._sizes[pack] = 0
        fd, offset, written = self._open(pack), self._sizes[pack], 0
        try:
            while written < len(record):
                written += os.pwrite(fd, record[written:], offset + written)
        except OSError:
            os.ftruncate(fd, offset)
            raise
        self._unsynced.add(pack)
        self._note(digest, pack, len(record))

    def _note(self, digest: bytes, pack: int, length: int) -> None:
        self._locations[digest] = pack << 64 | self._sizes[pack] << 32 | length
        self._sizes[pack] += length
        self.size_bytes += length

    def _record(self, digest: bytes) -> bytes:
        pack, offset, length = _unpacked(self._locations[digest])
        return os.pread(self._open(pack), length, offset)

    def _index(self, pack: int) -> None:
        self._sizes[pack], self._tail = 0, pack
        with open(self._path(pack), "r+b") as file:
            end = os.fstat(file.fileno()).st_size
            while len(header := file.read(_HEADER.size)) == _HEADER.size:
                digest, length, _ = _HEADER.unpack(header)
                if file.seek(length, os.SEEK_CUR) > end:
                    break
                self._note(digest, pack, _HEADER.size + length)
            if self._sizes[pack] < end:
                # The agent died, or the sandbox was copied, in the middle of this object.
                file.truncate(self._sizes[pack])

    def _open(self, pack: int) -> int:
        if pack not in self._fds:
            if len(self._fds) >= 8:
                self.close()
            self._fds[pack] = os.open(self._path(pack), os.O_RDWR)
        return self._fds[pack]

    def _packs_on_disk(self) -> set[int]:
        try:
            return {int(name) for name in os.listdir(self._directory) if name.isdecimal()}
        except FileNotFoundError:
            return set()

    def _path(self, pack: int) -> str:
        return f"{self._directory}/{pack}"


def _unpacked(location: int) -> tuple[int, int, int]:
    return location >> 64, location >> 32 & 0xFFFFFFFF, location & 0xFFFFFFFF


def _compressed(content: bytes) -> bytes | None:
    """Compress content, or return None if it won't shrink. Zlib is slowest then, so try a sample first."""
    if len(content) > 8 * _SAMPLE_BYTES:
        sample = content[len(content) // 2 :][:_SAMPLE_BYTES]
        if len(zlib.compress(sample, 1)) > 0.95 * _SAMPLE_BYTES:
            return None
    packed = zlib.compress(content, 1)
    return packed if len(packed) < len(content) else None
