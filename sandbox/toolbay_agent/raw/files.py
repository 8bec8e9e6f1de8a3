"""Files for programs: exact bytes, and errors that are as distinct as the system's."""

import heapq
import os
import stat
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any, Literal, TypeVar

from toolbay_agent import remove_tree
from toolbay_agent.call import Call
from toolbay_agent.definition import PATH, InputKind, Operation, Writes
from toolbay_agent.dir_walk import bottom_up
from toolbay_agent.errors import ErrorCode, ToolError
from toolbay_agent.files import move
from toolbay_agent.files.atomic_write import Transaction, as_tool_error, save
from toolbay_agent.files.safe_open import CHUNK_BYTES, open_regular
from toolbay_agent.files.stream import verified_chunks
from toolbay_agent.growth import ENTRY_BYTES, require_room
from toolbay_agent.policy import MIB
from toolbay_agent.processes.run_as import acting_as
from toolbay_agent.raw.paths import check_opened, locate
from toolbay_agent.realpath import is_under
from toolbay_agent.rules.access import Access
from toolbay_agent.schema import Arguments, Data

MAX_UPLOAD_BYTES = 16 * 1024 * MIB
MODE_PATTERN = "^[0-7]{3,4}$"
USER = {
    "description": "In a root session, whom to act as: a name or a number, with an optional `:group`.",
    "max_length": 128,
    "pattern": r"^[A-Za-z0-9_][A-Za-z0-9_.-]*(:[A-Za-z0-9_.-]+)?$",
}

FileType = Literal["file", "directory", "symlink", "other"]
_TYPES: dict[int, FileType] = {stat.S_IFREG: "file", stat.S_IFDIR: "directory", stat.S_IFLNK: "symlink"}


@dataclass(frozen=True, kw_only=True)
class PathArguments(Arguments):
    path: str


@dataclass(frozen=True, kw_only=True)
class UserArguments(Arguments):
    user: str | None = field(default=None, metadata=USER)


@dataclass(frozen=True, kw_only=True)
class FileArguments(UserArguments):
    path: str


@dataclass(frozen=True, kw_only=True)
class FileEntry(Data):
    """What is at a path."""

    name: str
    """The last part of `path`. Bytes that are not UTF-8 show as U+FFFD."""
    path: str
    """Absolute, with the links on the way to it resolved."""
    type: FileType
    """`other` is a named pipe, a socket or a device."""
    size_bytes: int
    """The length of a file. It means little for the other types."""
    mode: str
    """The permission bits, as four octal digits."""
    uid: int
    """The user who owns it."""
    gid: int
    """The group that owns it."""
    mtime_ms: int
    """When its content last changed, in milliseconds since 1970."""
    link_target: str | None
    """What a symbolic link says."""
    target_type: FileType | None
    """The type of what a symbolic link leads to. Null if it leads nowhere, or this is no link."""


def _entry(path: str) -> FileEntry:
    status = os.lstat(path)
    link_target = target_type = None
    if stat.S_ISLNK(status.st_mode):
        try:
            link_target = os.readlink(path)
            target_type = _type_of(os.stat(path))
        except OSError:
            pass
    return FileEntry(
        name=os.path.basename(path),
        path=path,
        type=_type_of(status),
        size_bytes=status.st_size,
        mode=f"{stat.S_IMODE(status.st_mode):04o}",
        uid=status.st_uid,
        gid=status.st_gid,
        mtime_ms=status.st_mtime_ns // 10**6,
        link_target=link_target,
        target_type=target_type,
    )


def _type_of(status: os.stat_result) -> FileType:
    return _TYPES.get(stat.S_IFMT(status.st_mode), "other")


def _locate_file(path: str, call: Call) -> str:
    real = locate(path, call)
    if os.path.isdir(real):
        raise ToolError(ErrorCode.IS_A_DIRECTORY, f"{path} is a directory. Transfer it as an archive.")
    return real


def _refuse_directory_name(path: str) -> None:
    if path.endswith("/"):
        raise ToolError(ErrorCode.IS_A_DIRECTORY, f"{path} names a directory. Add the file's name.")


def _refuse_workspace_or_cwd(real: str, shown: str, call: Call) -> None:
    for name, directory in (
        ("workspace", call.session.setup.workspace),
        ("working directory", call.session.cwd),
    ):
        if is_under(os.path.realpath(directory), real) and os.path.isdir(directory):
            raise ToolError(ErrorCode.INVALID_ARGUMENT, f"{shown} is or holds the session's {name}.")


@dataclass(frozen=True, kw_only=True)
class UploadArguments(FileArguments):
    mode: str | None = None


@dataclass(frozen=True, kw_only=True)
class Transferred(Data):
    """A file that was transferred whole."""

    path: str
    """Absolute, with links resolved."""
    size_bytes: int
    """How many bytes it has."""


def _upload(arguments: UploadArguments, call: Call) -> Transferred:
    real = _locate_file(arguments.path, call)
    _refuse_directory_name(arguments.path)
    mode = None if arguments.mode is None else int(arguments.mode, 8)
    return Transferred(path=real, size_bytes=save(real, _bounded(call), mode=mode, shown=arguments.path))


def _bounded(call: Call) -> Iterator[bytes]:
    size = 0
    for chunk in call.chunks():
        if (size := size + len(chunk)) > MAX_UPLOAD_BYTES:
            raise ToolError(ErrorCode.TOO_LARGE, f"The file is over the limit of {MAX_UPLOAD_BYTES} bytes.")
        yield chunk


@dataclass(frozen=True, kw_only=True)
class DownloadStart(Data):
    """The event before a download's bytes. From here on, an error can only break the transfer off."""

    size_bytes: int | None = field(metadata={"ge": 0, "lt": 2**63})
    """Null if it can't be known ahead."""


def send_download(real: str, size_bytes: int | None, chunks: Iterator[bytes], call: Call) -> Transferred:
    call.emit(DownloadStart(size_bytes=size_bytes))
    sent = 0
    for chunk in chunks:
        call.send(chunk)
        sent += len(chunk)
    return Transferred(path=real, size_bytes=sent)


def _download(arguments: FileArguments, call: Call) -> Transferred:
    real = _locate_file(arguments.path, call)
    with open_regular(real, arguments.path) as file:
        check_opened(file.fileno(), arguments.path)
        # The kernel's files claim any size, so only reading tells.
        head = file.read(CHUNK_BYTES)
        status = os.fstat(file.fileno())
        size: int | None
        if len(head) < CHUNK_BYTES:
            size, chunks = len(head), iter([head])
        elif status.st_size >= len(head):
            size, chunks = status.st_size, verified_chunks(file, status, arguments.path, call.check)
        else:
            file.seek(0)
            size, chunks = None, iter(lambda: file.read(CHUNK_BYTES), b"")
        return send_download(real, size, chunks, call)


@dataclass(frozen=True, kw_only=True)
class StatArguments(FileArguments):
    follow: bool = True


def _stat(arguments: StatArguments, call: Call) -> FileEntry:
    real = locate(arguments.path, call, follow=arguments.follow)
    try:
        os.stat(real, follow_symlinks=arguments.follow)  # A real path still ends in a link if links loop.
        return _entry(real)
    except OSError as error:
        raise ToolError.from_os(error, arguments.path) from None


@dataclass(frozen=True, kw_only=True)
class RealPath(Data):
    """Where a path leads."""

    path: str
    """Absolute, with no link, `.` or `..` in it."""


def _realpath(arguments: FileArguments, call: Call) -> RealPath:
    return RealPath(path=locate(arguments.path, call))


@dataclass(frozen=True, kw_only=True)
class ListArguments(FileArguments):
    limit: int
    cursor: str | None = None
    """The last name of the page before, in hexadecimal."""


@dataclass(frozen=True, kw_only=True)
class FilePage(Data):
    """Part of a directory."""

    items: list[FileEntry]
    """In the order of their names' bytes."""
    next_cursor: str | None
    """The `cursor` of the next page. Null on the last."""
    denied: int = 0
    """Entries of the whole directory that no page has, because a rule denies them."""


def _list(arguments: ListArguments, call: Call) -> FilePage:
    real = locate(arguments.path, call)
    after = bytes.fromhex(arguments.cursor or "")
    denied = 0

    def admits(entry: os.DirEntry[bytes]) -> bool:
        nonlocal denied
        if call.rules and call.rules.objection(os.fsdecode(entry.path), Access.NAME):
            denied += 1
            return False
        return entry.name > after

    try:
        with os.scandir(os.fsencode(real)) as entries:
            names = heapq.nsmallest(arguments.limit + 1, (entry.name for entry in filter(admits, entries)))
    except OSError as error:
        raise ToolError.from_os(error, arguments.path) from None
    page, items = names[: arguments.limit], []
    for name in page:
        try:
            items.append(_entry(os.path.join(real, os.fsdecode(name))))
        except FileNotFoundError:
            continue
    return FilePage(
        items=items, next_cursor=page[-1].hex() if len(names) > len(page) else None, denied=denied
    )


@dataclass(frozen=True, kw_only=True)
class MakeDirectoryArguments(UserArguments):
    """A directory to make, with its parents."""

    path: str = field(metadata=PATH)
    """Absolute, relative to the workspace, or starting with `~`."""
    mode: str | None = field(default=None, metadata={"pattern": MODE_PATTERN})
    """Octal permission bits for a directory that is new, such as `700`."""
    exist_ok: bool = True
    """Whether it is fine that the directory is there already."""


def _mkdir(arguments: MakeDirectoryArguments, call: Call) -> FileEntry:
    real = locate(arguments.path, call)
    with as_tool_error(arguments.path), Transaction() as steps:
        require_room(0 if os.path.lexists(real) else ENTRY_BYTES)
        steps.make_parents(real)
        try:
            os.mkdir(real)
        except FileExistsError:
            if not (arguments.exist_ok and os.path.isdir(real)):
                raise
        else:
            if arguments.mode is not None:
                os.chmod(real, int(arguments.mode, 8))
    return _entry(real)


@dataclass(frozen=True, kw_only=True)
class MoveArguments(UserArguments):
    """A file, a link or a directory, and its new path."""

    source: str = field(metadata=PATH)
    """What to move. A link is moved itself."""
    destination: str = field(metadata=PATH)
    """Its new path, never a directory to put it in. Missing parents are made."""
    overwrite: bool = True
    """Whether a file or a link at the destination is replaced. A directory never is."""


def _move(arguments: MoveArguments, call: Call) -> FileEntry:
    source = locate(arguments.source, call, follow=False)
    destination = locate(arguments.destination, call, follow=False, access=Access.WRITE)
    moves_directory = stat.S_ISDIR(os.lstat(source).st_mode)
    _refuse_workspace_or_cwd(source, arguments.source, call)
    if is_under(destination, source):
        message = (
            f"{arguments.source} can't be moved to {arguments.destination}, which is itself or lies in it."
        )
        raise ToolError(ErrorCode.INVALID_ARGUMENT, message)
    if not moves_directory:
        _refuse_directory_name(arguments.destination)
    if os.path.lexists(destination):
        if not arguments.overwrite:
            raise ToolError(ErrorCode.ALREADY_EXISTS, f"{arguments.destination} exists. Set `overwrite`.")
        if stat.S_ISDIR(os.lstat(destination).st_mode):
            message = f"{arguments.destination} is a directory. To move into it, add the new name."
            raise ToolError(ErrorCode.IS_A_DIRECTORY, message)
        if moves_directory:
            message = f"{arguments.destination} is not a directory, so a directory can't replace it."
            raise ToolError(ErrorCode.NOT_A_DIRECTORY, message)
    if moves_directory and call.rules:
        for entry in bottom_up(source):
            call.check()
            call.rules.admit_entry(entry.path(source), source, Access.ALL)
            call.rules.admit_entry(entry.path(destination), destination, Access.WRITE)
    move.move(source, destination, call.check)
    return _entry(destination)


@dataclass(frozen=True, kw_only=True)
class RemoveArguments(FileArguments):
    recursive: bool = False


@dataclass(frozen=True, kw_only=True)
class Removed(Data):
    entries: int


def _remove(arguments: RemoveArguments, call: Call) -> Removed:
    real = locate(arguments.path, call, follow=False)
    _refuse_workspace_or_cwd(real, arguments.path, call)
    if stat.S_ISDIR(os.lstat(real).st_mode) and not arguments.recursive:
        with os.scandir(real) as entries:
            if any(entries):
                raise ToolError(ErrorCode.NOT_EMPTY, f"{arguments.path} is not empty. Set `recursive`.")
        os.rmdir(real)
        return Removed(entries=1)
    if call.rules and stat.S_ISDIR(os.lstat(real).st_mode):
        call.rules.admit_tree(real, Access.REMOVE, call.check, "Remove the other entries instead.")
    return Removed(entries=remove_tree.remove(real, call.check))


A = TypeVar("A", bound=UserArguments)
D = TypeVar("D", bound=Data)


def _operation(
    name: str,
    arguments: type[A],
    data: type[D],
    run: Callable[[A, Call], D],
    access: Access = Access.NAME,
    **declared: Any,
) -> Operation[A, D]:
    def run_as_user(given: A, call: Call) -> D:
        with acting_as(given.user, call.session):
            return run(given, call)

    writes = Writes.NAMED_PATHS if access & Access.WRITE else Writes.NOTHING
    return Operation(
        name=name, arguments=arguments, data=data, run=run_as_user, access=access, writes=writes, **declared
    )


UPLOAD = _operation("files.upload", UploadArguments, Transferred, _upload, Access.WRITE, input=InputKind.FILE)
DOWNLOAD = _operation(
    "files.download", FileArguments, Transferred, _download, Access.READ, runs_when_journal_full=True
)
STAT = _operation("files.stat", StatArguments, FileEntry, _stat, runs_when_journal_full=True)
REALPATH = _operation("files.realpath", FileArguments, RealPath, _realpath)
LIST = _operation("files.list", ListArguments, FilePage, _list, walk=Access.NAME, runs_when_journal_full=True)
MKDIR = _operation("files.mkdir", MakeDirectoryArguments, FileEntry, _mkdir, Access.WRITE)
MOVE = _operation("files.move", MoveArguments, FileEntry, _move, Access.ALL, walk=Access.ALL)
REMOVE = _operation(
    "files.remove",
    RemoveArguments,
    Removed,
    _remove,
    Access.REMOVE,
    walk=Access.REMOVE,
    runs_when_journal_full=True,
)
