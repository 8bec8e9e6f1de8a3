"""Turns a file or a directory into a tar stream. Whatever can't be packed is an error, never a gap."""

import os
import stat
import tarfile
import zlib
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass, field

from toolbay_agent.errors import ErrorCode, ToolError
from toolbay_agent.files.safe_open import CHUNK_BYTES, open_regular
from toolbay_agent.files.stream import changed, verified_chunks
from toolbay_agent.files.temp_files import TEMPORARY_NAME
from toolbay_agent.rules.access import Access
from toolbay_agent.rules.path_rules import PathRules

_MAX_REMEMBERED_LINKS = 50_000
"""Past this many files with hard links, the further ones are packed as copies."""
_GZIP_LEVEL = 1
"""The fastest level, since the sandbox's CPU is slower than its connection."""
_TYPES = {
    stat.S_IFREG: tarfile.REGTYPE,
    stat.S_IFDIR: tarfile.DIRTYPE,
    stat.S_IFLNK: tarfile.SYMTYPE,
    stat.S_IFIFO: tarfile.FIFOTYPE,
}
"""Sockets and devices contain no data, and are left out."""


@dataclass(frozen=True, kw_only=True)
class Packer:
    root: str
    """A real path. A directory gives its content, and anything else gives itself."""
    exclude: Collection[str]
    """Names to leave out, at any depth."""
    check: Callable[[], None]
    """Raises to stop the work."""
    rules: PathRules | None = None
    _first_names: dict[tuple[int, int], str] = field(default_factory=dict)
    _proc_device: int = field(default_factory=lambda: os.stat("/proc").st_dev)

    def survey(self) -> None:
        """Raise now what `chunks` would raise half-way, as far as that can be known."""
        for path, _, status in self._entries():
            if stat.S_ISREG(status.st_mode) and not os.access(path, os.R_OK):
                raise ToolError(ErrorCode.PERMISSION_DENIED, f"{path} is not readable.")

    def chunks(self) -> Iterator[bytes]:
        for path, name, status in self._entries():
            try:
                yield from self._member(path, name, status)
            except ToolError as error:
                raise changed(path) if error.code is ErrorCode.NOT_FOUND else error from None
        yield bytes(2 * tarfile.BLOCKSIZE)

    def _entries(self) -> Iterator[tuple[str, str, os.stat_result]]:
        """Yield each entry's path, name in the archive and status, in a fixed order with parents first."""
        base, name = os.path.split(self.root)
        pending = [name]
        if stat.S_ISDIR(self._admitted(os.stat(self.root), self.root).st_mode):
            base, pending = self.root, self._children(self.root, "")
        while pending:
            self.check()
            name = pending.pop()
            path = os.path.join(base, name)
            if self.rules:
                self.rules.admit_entry(path, self.root, Access.READ, "Leave it out with `exclude`.")
            try:
                status = self._admitted(os.lstat(path), path)
                if stat.S_ISDIR(status.st_mode):
                    pending += self._children(path, f"{name}/")
            except FileNotFoundError:
                # It may have been renamed into the part that is packed already.
                raise changed(path) from None
            if stat.S_IFMT(status.st_mode) in _TYPES:
                yield path, name, status

    def _children(self, path: str, prefix: str) -> list[str]:
        names = (name for name in os.listdir(path) if not TEMPORARY_NAME.fullmatch(name))
        return sorted((prefix + name for name in names if name not in self.exclude), reverse=True)

    def _admitted(self, status: os.stat_result, path: str) -> os.stat_result:
        # Its files have no true size, and some are the agent's own.
        if status.st_dev == self._proc_device:
            raise ToolError(ErrorCode.PERMISSION_DENIED, f"{path} is part of /proc, which can't be packed.")
        return status

    def _member(self, path: str, name: str, status: os.stat_result) -> Iterator[bytes]:
        if not stat.S_ISREG(status.st_mode):
            yield _header(name, status, link=os.readlink(path) if stat.S_ISLNK(status.st_mode) else "")
        elif status.st_nlink > 1 and (first := self._first_names.get((status.st_dev, status.st_ino))):
            yield _header(name, status, link=first)
        else:
            with open_regular(path, path) as file:
                status = self._admitted(os.fstat(file.fileno()), path)
                yield _header(name, status)
                yield from verified_chunks(file, status, path, self.check)
            yield bytes(-status.st_size % tarfile.BLOCKSIZE)
            if status.st_nlink > 1 and len(self._first_names) < _MAX_REMEMBERED_LINKS:
                self._first_names[status.st_dev, status.st_ino] = name


def _header(name: str, status: os.stat_result, link: str = "") -> bytes:
    info = tarfile.TarInfo(name)
    info.type, info.linkname = _TYPES[stat.S_IFMT(status.st_mode)], link
    info.mode, info.mtime = stat.S_IMODE(status.st_mode), int(status.st_mtime)
    info.uid, info.gid = status.st_uid, status.st_gid
    if info.isreg() and link:
        info.type = tarfile.LNKTYPE
    elif info.isreg():
        info.size = status.st_size
    # Unlike pax, this format stores a name's bytes as they are, and every tar reads it.
    return info.tobuf(tarfile.GNU_FORMAT)


def coalesced(pieces: Iterable[bytes]) -> Iterator[bytes]:
    """Yield the same bytes, with small pieces joined so that each is worth a frame."""
    buffered: list[bytes] = []
    size = 0
    for piece in pieces:
        if buffered and size + len(piece) > CHUNK_BYTES:
            yield b"".join(buffered)
            buffered, size = [], 0
        buffered.append(piece)
        size += len(piece)
    yield b"".join(buffered)


def gzipped(chunks: Iterable[bytes]) -> Iterator[bytes]:
    compressor = zlib.compressobj(_GZIP_LEVEL, wbits=zlib.MAX_WBITS | 16)
    yield from map(compressor.compress, chunks)
    yield compressor.flush()
