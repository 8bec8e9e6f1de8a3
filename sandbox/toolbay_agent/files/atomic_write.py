"""Changing a file's content: all or nothing, and with everything else about the file kept.

New content is first staged in full. It then replaces the file by a rename, with the file's metadata copied.
Where that would lose something (hard links, an owner that can't be set) or can't be done (a directory that
is not writable, a mount point), space is reserved and the file is overwritten in place.
"""

import contextlib
import errno
import io
import os
import stat
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import BinaryIO, Self

from toolbay_agent.errors import ErrorCode, ToolError
from toolbay_agent.files.locks import locked
from toolbay_agent.files.safe_open import CHUNK_BYTES, require_regular
from toolbay_agent.files.temp_files import Temporary
from toolbay_agent.growth import ENTRY_BYTES, require_fit, require_room

_NO_ROOM = (errno.ENOSPC, errno.EDQUOT)
_NOT_ALLOWED = (errno.EACCES, errno.EPERM, errno.EROFS)


def save(real: str, chunks: Iterable[bytes], *, mode: int | None = None, shown: str | None = None) -> int:
    """Create or replace a regular file, with its parents, and return its size.

    On any failure, also one that `chunks` raises, nothing has changed. The file is locked only once the
    last chunk has come. Without `mode`, a file keeps its own and a new one follows the umask. A system
    error becomes a ToolError that names `shown`.
    """
    shown = shown or real
    with as_tool_error(shown), Draft(real, shown) as draft:
        size = draft.fill(chunks)
        with locked(real), Transaction() as steps:
            draft.install(steps, mode)
    return size


def append(real: str, content: bytes, shown: str) -> None:
    """Add to the end of an existing file, all or nothing, without touching its content."""
    with as_tool_error(shown), locked(real), _open_existing(real, os.O_WRONLY | os.O_APPEND, shown) as file:
        size = os.fstat(file.fileno()).st_size
        require_room(len(content))
        try:
            _write_all(file, content)
        except BaseException:
            file.truncate(size)
            raise


def writable_status(real: str, shown: str) -> os.stat_result | None:
    """Stat a regular file, and raise unless the user may write it. Return None if nothing is there."""
    try:
        status = os.lstat(real)
    except FileNotFoundError:
        return None
    if stat.S_ISLNK(status.st_mode):
        os.stat(real)  # A real path ends in a link only when links form a loop, which this reports.
    require_regular(status, shown)
    if not os.access(real, os.W_OK):
        cause = f"its mode is {stat.S_IMODE(status.st_mode):03o} and its owner is user {status.st_uid}"
        if os.statvfs(real).f_flag & os.ST_RDONLY:
            cause = "its file system is read-only"
        raise ToolError(ErrorCode.PERMISSION_DENIED, f"{shown} is not writable: {cause}.")
    return status


@contextlib.contextmanager
def as_tool_error(shown: str) -> Iterator[None]:
    """Report a system error under the file's name, not under that of a temporary file."""
    try:
        yield
    except OSError as error:
        failure = ToolError.from_os(error, shown)
        advice = " Free some space and try again." if error.errno in _NO_ROOM else ""
        raise ToolError(failure.code, f"{failure.message} Nothing was changed.{advice}") from None


class Transaction:
    """Changes to the file system that are all rolled back if the block fails. Rollback needs no space."""

    def __init__(self) -> None:
        self._undo: list[Callable[[], object]] = []
        self._finish: list[Callable[[], object]] = []
        self._names = contextlib.ExitStack()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, failure: type[BaseException] | None, *_: object) -> None:
        for action in reversed(self._undo) if failure else self._finish:
            with contextlib.suppress(OSError):
                action()
        self._names.close()

    def on_failure(self, action: Callable[[], object]) -> None:
        self._undo.append(action)

    def on_success(self, action: Callable[[], object]) -> None:
        self._finish.append(action)

    def temporary_path(self, directory: str, *, original: str | None = None) -> str:
        """Return a path for a temporary file, which stays recorded until the block's actions have run."""
        return self._names.enter_context(Temporary()).place_in(directory, original=original)

    def make_parents(self, real: str) -> None:
        missing = []
        while not os.path.isdir(real := os.path.dirname(real)):
            missing.append(real)
        for directory in reversed(missing):
            self._make_directory(directory)

    def _make_directory(self, directory: str) -> None:
        try:
            os.mkdir(directory)
        except FileExistsError:
            if not os.path.isdir(directory):
                raise NotADirectoryError(errno.ENOTDIR, os.strerror(errno.ENOTDIR)) from None
        else:
            self.on_failure(lambda: os.rmdir(directory))


class Draft:
    """A file's new content, staged until it is installed. Leaving the block removes what is left."""

    def __init__(self, real: str, shown: str) -> None:
        self._real = real
        self._shown = shown
        self._size = 0
        self._content: BinaryIO = io.BytesIO()
        self._path: str | None = None
        self._temporary = Temporary()
        self._files = contextlib.ExitStack()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._discard()
        self._temporary.close()

    def fill(self, chunks: Iterable[bytes]) -> int:
        """Stage the content, and return its size."""
        status = writable_status(self._real, self._shown)
        exists, old_size = status is not None, status.st_size if status else 0
        require_room(0 if exists else ENTRY_BYTES)
        try:
            self._open_beside(0o600 if exists else 0o666)
            return self._write_chunks(chunks, old_size)
        except OSError as error:
            # The file itself may still be writable, and have room for the new content.
            if exists and isinstance(chunks, Sequence) and error.errno in _NO_ROOM + _NOT_ALLOWED:
                self._discard()
                self._content = io.BytesIO()
            elif exists and self._path is None and error.errno in _NOT_ALLOWED:
                import tempfile

                self._content = self._files.enter_context(tempfile.TemporaryFile(buffering=0))  # noqa: SIM115
            else:
                raise
        return self._write_chunks(chunks, old_size)

    def install(self, steps: Transaction, mode: int | None = None, *, reversible: bool = False) -> None:
        """Put the content in place. The caller holds the lock, and ends `steps` before this draft.

        Pass `reversible` if a later step may fail.
        """
        status = writable_status(self._real, self._shown)
        if status is None:
            self._create(steps, mode)
        elif status.st_nlink > 1 or not self._replace(steps, status, mode, reversible):
            self._overwrite(steps, status, mode)

    def _open_beside(self, mode: int) -> None:
        # Missing parents are made last, so that an upload that fails never had any.
        directory = os.path.dirname(self._real)
        while not os.path.isdir(directory):
            directory = os.path.dirname(directory)
        path = self._temporary.place_in(directory)
        fd = os.open(path, os.O_RDWR | os.O_CREAT | os.O_EXCL, mode)
        self._path = path
        self._content = self._files.enter_context(io.FileIO(fd, "r+"))

    def _write_chunks(self, chunks: Iterable[bytes], old_size: int) -> int:
        for chunk in chunks:
            require_room(min(len(chunk), self._content.tell() + len(chunk) - old_size))
            _write_all(self._content, chunk)
        self._size = self._content.tell()
        if self._path is not None:
            require_fit(self._content.fileno(), self._size - old_size)
        return self._size

    def _release(self) -> None:
        """Close the draft once it has become the file. A patch has thousands, which can't all stay open."""
        self._path = None
        self._files.close()

    def _discard(self) -> None:
        self._files.close()
        if self._path is not None:
            with contextlib.suppress(OSError):
                os.unlink(self._path)
            self._path = None

    def _create(self, steps: Transaction, mode: int | None) -> None:
        if self._path is None:
            raise FileNotFoundError(errno.ENOENT, "The file was removed while it was being written")
        if mode is not None:
            os.fchmod(self._content.fileno(), mode)
        steps.make_parents(self._real)
        os.rename(self._path, self._real)
        self._release()
        steps.on_failure(lambda: os.unlink(self._real))

    def _replace(
        self, steps: Transaction, status: os.stat_result, mode: int | None, reversible: bool
    ) -> bool:
        """Rename the draft over the file. Returns False, with nothing changed, where that can't be done."""
        if self._path is None:
            return False
        backup = steps.temporary_path(os.path.dirname(self._real)) if reversible else None
        try:
            _copy_metadata(self._real, status, self._content.fileno(), mode)
            if backup:
                os.link(self._real, backup)
            os.rename(self._path, self._real)
        except OSError:
            if backup:
                with contextlib.suppress(OSError):
                    os.unlink(backup)
            return False
        self._release()
        if backup:
            steps.on_failure(lambda: os.rename(backup, self._real))
            steps.on_success(lambda: os.unlink(backup))
        return True

    def _overwrite(self, steps: Transaction, status: os.stat_result, mode: int | None) -> None:
        """Swap the bytes of the file and the draft, so that the draft has the old content for rollback."""
        readable = os.access(self._real, os.R_OK)
        access = os.O_RDWR if readable else os.O_WRONLY
        file = self._files.enter_context(_open_existing(self._real, access, self._shown))
        exchanged = 0

        def restore() -> None:
            for start in range(0, exchanged if readable else 0, CHUNK_BYTES):
                _write_at(file, start, _read_at(self._content, start))
            file.truncate(status.st_size)
            os.utime(file.fileno(), ns=(status.st_atime_ns, status.st_mtime_ns))

        steps.on_failure(restore)
        if mode is not None and mode != stat.S_IMODE(status.st_mode):
            os.fchmod(file.fileno(), mode)
            steps.on_failure(lambda: os.fchmod(file.fileno(), stat.S_IMODE(status.st_mode)))
        _reserve(file, self._size)
        while exchanged < self._size:
            start, new = exchanged, _read_at(self._content, exchanged)
            if readable:
                _write_at(self._content, start, _read_at(file, start)[: len(new)])
            exchanged += len(new)
            _write_at(file, start, new)
        steps.on_success(lambda: file.truncate(self._size))


def _open_existing(real: str, flags: int, shown: str) -> BinaryIO:
    writable_status(real, shown)
    fd = os.open(real, flags | os.O_NONBLOCK | os.O_NOFOLLOW)
    return io.FileIO(fd, "r+" if flags & os.O_RDWR else "w")


def _copy_metadata(real: str, status: os.stat_result, fd: int, mode: int | None) -> None:
    own = os.fstat(fd)
    if (own.st_uid, own.st_gid) != (status.st_uid, status.st_gid):
        os.fchown(fd, status.st_uid, status.st_gid)
    wanted, inherited = _attributes(real), _attributes(fd)
    for name in inherited.keys() - wanted.keys():
        os.removexattr(fd, name)
    for name, value in wanted.items() - inherited.items():
        os.setxattr(fd, name, value)
    # Last, because a change of owner clears the set-id bits.
    os.fchmod(fd, stat.S_IMODE(status.st_mode) if mode is None else mode)


def _attributes(file: str | int) -> dict[str, bytes]:
    try:
        names = os.listxattr(file)
    except OSError as error:
        if error.errno != errno.ENOTSUP:
            raise
        return {}
    return {name: os.getxattr(file, name) for name in names}


def _reserve(file: BinaryIO, size: int) -> None:
    try:
        if size:
            os.posix_fallocate(file.fileno(), 0, size)
    except OSError as error:
        if error.errno in (*_NO_ROOM, errno.EFBIG):
            raise


def _read_at(file: BinaryIO, start: int) -> bytes:
    file.seek(start)
    return file.read(CHUNK_BYTES)


def _write_at(file: BinaryIO, start: int, data: bytes) -> None:
    file.seek(start)
    _write_all(file, data)


def _write_all(file: BinaryIO, data: bytes) -> None:
    view = memoryview(data)
    while view:
        view = view[file.write(view) :]
