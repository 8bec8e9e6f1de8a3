"""Opens files and directories whose owner has removed their permissions, never through a link."""

import os
import stat
from typing import NamedTuple

_DIRECTORY = os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW
_FILE = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK | os.O_NOCTTY

TO_READ = stat.S_IRUSR | stat.S_IXUSR
TO_WRITE = stat.S_IRWXU


class Directory(NamedTuple):
    fd: int
    status: os.stat_result
    """Its status before it was opened."""
    was_chmodded: bool

    @classmethod
    def open(cls, name: bytes, parent: int | None, needed: int) -> "Directory":
        """Open a directory, and give its owner the `needed` permissions until `close`."""
        status = os.lstat(name, dir_fd=parent)
        needs_chmod = status.st_mode & needed != needed and stat.S_ISDIR(status.st_mode) and _is_owned(status)
        if needs_chmod:
            os.chmod(name, stat.S_IMODE(status.st_mode) | needed, dir_fd=parent)
        return cls(os.open(name, _DIRECTORY, dir_fd=parent), status, needs_chmod)

    def close(self) -> None:
        try:
            if self.was_chmodded:
                os.fchmod(self.fd, stat.S_IMODE(self.status.st_mode))
        finally:
            os.close(self.fd)


def open_file(name: bytes, parent: int | None, status: os.stat_result) -> int:
    if status.st_mode & stat.S_IRUSR or not _is_owned(status):
        return os.open(name, _FILE, dir_fd=parent)
    os.chmod(name, stat.S_IMODE(status.st_mode) | stat.S_IRUSR, dir_fd=parent)
    try:
        return os.open(name, _FILE, dir_fd=parent)
    finally:
        os.chmod(name, stat.S_IMODE(status.st_mode), dir_fd=parent)


def _is_owned(status: os.stat_result) -> bool:
    return status.st_uid == os.geteuid()
