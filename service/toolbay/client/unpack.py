"""Puts what a sandbox sent on the local disk. The sandbox chose every byte of it, so nothing is trusted.

tarfile only parses here. Its own extraction follows links, and its filters are missing or flawed in some
of the Python releases that the client runs on.
"""

import contextlib
import io
import os
import secrets
import shutil
import stat
import tarfile
from collections.abc import Iterator
from pathlib import Path, PurePath
from typing import IO, cast

from toolbay.client.errors import UnsafeArchive, over_limit
from toolbay.client.progress import Copied

MAX_DOWNLOAD_BYTES = 16 * 1024**3
MAX_MEMBERS = 1_000_000
MAX_HEADER_BYTES = 1024 * 1024
MAX_DEPTH = 256

_Name = tuple[str, ...]


@contextlib.contextmanager
def replacing(path: Path, mode: int) -> Iterator[IO[bytes]]:
    """Open a file that replaces the path once it is complete. The umask applies; no link is followed."""

    def create(name: str, flags: int) -> int:
        return os.open(name, flags, mode & 0o777 | 0o400)

    with _temp_path_for(path) as temp_path, open(temp_path, "xb", opener=create) as file:
        yield file


def unpack(archive: IO[bytes], root: Path, max_bytes: int) -> Copied:
    """Add a plain tar's members to a directory. All names are checked before anything is written."""
    capped = _CappedFile(archive)
    try:
        with tarfile.open(fileobj=cast(IO[bytes], capped), mode="r:", encoding="utf-8") as tar:
            members = _read_members(tar, capped, max_bytes)
            capped.allowance = None
            root.mkdir(parents=True, exist_ok=True)
            return _Unpacker(tar, root).run(members)
    except (tarfile.TarError, RecursionError, ValueError, OverflowError) as error:
        raise UnsafeArchive(f"The archive is damaged: {error}.") from None


@contextlib.contextmanager
def _temp_path_for(path: Path) -> Iterator[Path]:
    temp_path = path.with_name(f".toolbay-{secrets.token_hex(8)}")
    try:
        yield temp_path
        os.replace(temp_path, path)
    finally:
        temp_path.unlink(missing_ok=True)


class _CappedFile(io.RawIOBase):
    """Keeps tarfile from reading a header of any size into memory."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file = file
        self.allowance: int | None = MAX_HEADER_BYTES

    def read(self, size: int = -1) -> bytes:
        if self.allowance is not None:
            if not 0 <= size <= self.allowance:
                raise UnsafeArchive(
                    f"A member of the archive has over {MAX_HEADER_BYTES:,} bytes of headers."
                )
            self.allowance -= size
        return self._file.read(size)

    def seek(self, offset: int, whence: int = 0) -> int:
        return self._file.seek(offset, whence)

    def tell(self) -> int:
        return self._file.tell()


def _read_members(tar: tarfile.TarFile, capped: _CappedFile, max_bytes: int) -> dict[_Name, tarfile.TarInfo]:
    members: dict[_Name, tarfile.TarInfo] = {}
    size = 0
    for count, member in enumerate(tar, 1):
        capped.allowance = MAX_HEADER_BYTES
        if count > MAX_MEMBERS:
            raise UnsafeArchive(f"The archive has over {MAX_MEMBERS:,} members.")
        if member.size < 0:
            raise UnsafeArchive(f"{member.name!r} in the archive has a negative size.")
        if (size := size + member.size) > max_bytes:
            raise over_limit("The directory", max_bytes)
        if name := _name_of(member.name):
            members[name] = member
    for name, member in members.items():
        for depth in range(1, len(name)):
            if (parent := members.get(name[:depth])) and not parent.isdir():
                raise UnsafeArchive(f"{member.name!r} in the archive is under a link or a file.")
        if member.islnk() and _name_of(member.linkname) not in members:
            raise UnsafeArchive(f"{member.name!r} is a hard link to something outside the archive.")
    return members


def _name_of(text: str) -> _Name:
    parts = tuple(part for part in text.split("/") if part not in ("", "."))
    if text.startswith("/") or ".." in parts or not all(map(_is_plain, parts)):
        raise UnsafeArchive(f"{text!r} in the archive leads outside the directory.")
    if len(parts) > MAX_DEPTH:
        raise UnsafeArchive(f"A name in the archive has over {MAX_DEPTH} levels.")
    return parts


def _is_plain(part: str) -> bool:
    """Whether it is a plain name. On Windows, one can contain a drive, a stream or a separator."""
    return "\0" not in part and PurePath(part).name == part and not (os.name == "nt" and ":" in part)


def _stays_inside(name: _Name, target: str) -> bool:
    """Whether a link stays inside. Only a leading `..` is allowed: a later one could follow a link."""
    parts = [part for part in target.split("/") if part not in ("", ".")]
    climbs = parts.count("..")
    inside = climbs < len(name) and all(part != ".." and _is_plain(part) for part in parts[climbs:])
    return bool(target) and not target.startswith("/") and inside


class _Unpacker:
    def __init__(self, tar: tarfile.TarFile, root: Path) -> None:
        self._tar = tar
        self._root = root
        self._directories: set[_Name] = {()}
        self._files: set[_Name] = set()

    def run(self, members: dict[_Name, tarfile.TarInfo]) -> Copied:
        skipped = []
        # Links come last, when what they name is there.
        for name, member in sorted(members.items(), key=lambda item: item[1].islnk() + 2 * item[1].issym()):
            if not self._place(name, member):
                skipped.append("/".join(name))
        size = sum(member.size for member in members.values() if member.isfile())
        return Copied(str(self._root), len(members) - len(skipped), size, tuple(sorted(skipped)))

    def _place(self, name: _Name, member: tarfile.TarInfo) -> bool:
        path = self._directory(name[:-1]) / name[-1]
        if member.isdir():
            self._directory(name, member.mode)
        elif member.isfile():
            with replacing(path, member.mode) as file:
                shutil.copyfileobj(cast(IO[bytes], self._tar.extractfile(member)), file)
            with contextlib.suppress(OverflowError, ValueError):
                os.utime(path, (member.mtime, member.mtime))
            self._files.add(name)
        elif member.islnk() and (source := _name_of(member.linkname)) in self._files:
            with _temp_path_for(path) as temp_path:
                os.link(self._root.joinpath(*source), temp_path)
        elif member.issym() and _stays_inside(name, member.linkname):
            with _temp_path_for(path) as temp_path:
                os.symlink(member.linkname, temp_path)
        else:
            return False
        return True

    def _directory(self, name: _Name, mode: int = 0o777) -> Path:
        """Make sure that it and its parents are real directories, also where they were there before."""
        if name not in self._directories:
            path = self._directory(name[:-1]) / name[-1]
            try:
                path.mkdir(mode & 0o777 | 0o700)
            except FileExistsError:
                if not stat.S_ISDIR(path.lstat().st_mode):
                    raise UnsafeArchive(
                        f"The archive has a directory where {path} is a link or a file."
                    ) from None
            self._directories.add(name)
        return self._root.joinpath(*name)
