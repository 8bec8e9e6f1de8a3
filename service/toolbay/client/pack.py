"""Reads local files and directories for an upload, a piece at a time."""

import os
import stat
import tarfile
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path
from typing import IO

from toolbay.client.errors import ToolbayError

PIECE_BYTES = 256 * 1024

_KINDS = {stat.S_IFREG: tarfile.REGTYPE, stat.S_IFDIR: tarfile.DIRTYPE, stat.S_IFLNK: tarfile.SYMTYPE}
_END = bytes(2 * tarfile.BLOCKSIZE)


def pieces_of(file: IO[bytes]) -> Iterator[bytes]:
    while piece := file.read(PIECE_BYTES):
        yield piece


class Tree:
    """A directory as a tar archive whose size is known ahead. Links are packed as links."""

    def __init__(self, root: Path, exclude: Collection[str]) -> None:
        self._root = root
        self._members: list[tarfile.TarInfo] = []
        self.skipped: list[str] = []
        pending = [""]
        while pending:
            prefix = pending.pop()
            for name in sorted(set(os.listdir(root / prefix)).difference(exclude)):
                if (member := self._describe(prefix + name)) is None:
                    self.skipped.append(prefix + name)
                    continue
                self._members.append(member)
                if member.isdir():
                    pending.append(f"{member.name}/")
        self.files = len(self._members)
        self.size_bytes = sum(member.size for member in self._members)
        self.archive_bytes = len(_END) + sum(
            len(_header(member)) + member.size + _padding(member) for member in self._members
        )

    def pieces(self) -> Iterator[bytes]:
        return _coalesce(self._parts())

    def _describe(self, name: str) -> tarfile.TarInfo | None:
        status = os.lstat(self._root / name)
        if (kind := _KINDS.get(stat.S_IFMT(status.st_mode))) is None:
            return None
        member = tarfile.TarInfo(name)
        member.type, member.mode, member.mtime = kind, status.st_mode & 0o777, int(status.st_mtime)
        if member.issym():
            member.linkname = os.readlink(self._root / name)
        elif member.isfile():
            member.size = status.st_size
        return member

    def _parts(self) -> Iterator[bytes]:
        for member in self._members:
            yield _header(member)
            if left := member.size:
                with open(self._root / member.name, "rb") as file:
                    while left:
                        if not (piece := file.read(min(left, PIECE_BYTES))):
                            raise ToolbayError(f"{file.name} shrank while it was being uploaded.")
                        left -= len(piece)
                        yield piece
                yield bytes(_padding(member))
        yield _END


def _header(member: tarfile.TarInfo) -> bytes:
    return member.tobuf(tarfile.PAX_FORMAT, "utf-8", "surrogateescape")


def _padding(member: tarfile.TarInfo) -> int:
    return -member.size % tarfile.BLOCKSIZE


def _coalesce(parts: Iterable[bytes]) -> Iterator[bytes]:
    """Join small parts, since each piece costs a system call and, in async code, a hop between threads."""
    buffer = bytearray()
    for part in parts:
        buffer += part
        if len(buffer) >= PIECE_BYTES:
            yield bytes(buffer)
            buffer.clear()
    if buffer:
        yield bytes(buffer)
