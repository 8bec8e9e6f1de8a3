"""Opening a file for reading without ever blocking on a pipe or waking a device."""

import io
import os
import stat
from collections.abc import Callable, Iterator
from typing import BinaryIO

from toolbay_agent.errors import ErrorCode, ToolError

CHUNK_BYTES = 256 * 1024

_KINDS = {
    stat.S_IFDIR: "a directory",
    stat.S_IFIFO: "a named pipe",
    stat.S_IFSOCK: "a socket",
    stat.S_IFCHR: "a device",
    stat.S_IFBLK: "a device",
    stat.S_IFLNK: "a symbolic link",
}


def require_regular(status: os.stat_result, shown: str) -> None:
    if not stat.S_ISREG(status.st_mode):
        kind = _KINDS.get(stat.S_IFMT(status.st_mode), "a special file")
        raise ToolError(ErrorCode.NOT_A_FILE, f"{shown} is {kind}, not a regular file.")


def open_regular(real: str, shown: str) -> BinaryIO:
    """Open a regular file for reading. Anything else, and any failure, is a ToolError that names `shown`."""
    try:
        # Merely opening a pipe would release a process that waits to write to it.
        require_regular(os.stat(real), shown)
        fd = os.open(real, os.O_RDONLY | os.O_NONBLOCK | os.O_NOCTTY)
    except OSError as error:
        raise ToolError.from_os(error, shown) from None
    try:
        require_regular(os.fstat(fd), shown)
    except BaseException:
        os.close(fd)
        raise
    # Given a size, `open` does not ask whether the file is a terminal.
    return open(fd, "rb", io.DEFAULT_BUFFER_SIZE)


def chunks_of(file: BinaryIO, start: int, end: int, check: Callable[[], None]) -> Iterator[bytes]:
    """Yield the bytes between two offsets, or fewer if the file shrinks. `check` raises to stop it."""
    while start < end and (chunk := os.pread(file.fileno(), min(CHUNK_BYTES, end - start), start)):
        check()
        yield chunk
        start += len(chunk)


def read_for_change(real: str, shown: str, max_bytes: int, reserve: Callable[[int, str], None]) -> bytes:
    """Read a whole file that is to be changed in memory. `reserve` raises if there is too little memory."""
    with open_regular(real, shown) as file:
        size = os.fstat(file.fileno()).st_size
        if size > max_bytes:
            raise ToolError(
                ErrorCode.TOO_LARGE,
                f"{shown} has {size} bytes, and only files of up to {max_bytes} can be changed in part. "
                "Use a stream editor such as sed in bash.",
            )
        reserve(size, shown)
        return file.read()
