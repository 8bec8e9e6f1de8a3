"""The stack of open directories from an archive's target down to the one that is being filled."""

import contextlib
import os
import stat
from dataclasses import dataclass


def _open_directory(path: str, parent: int | None = None) -> int:
    # The flags are no constant, since the service imports this module on macOS too, which has no O_PATH.
    return os.open(path, os.O_PATH | os.O_DIRECTORY | os.O_NOFOLLOW, dir_fd=parent)


@dataclass
class _Level:
    name: str
    fd: int
    final: tuple[int, int] | None = None
    """The mode and the time, in nanoseconds, that it gets when it is left."""


class DirStack:
    """Keeps each directory on the path open, and never follows a link, so it can't leave the target.

    A directory gets its mode and time only when it is left: until then it must be writable, and each new
    entry would change its time again.
    """

    def __init__(self, root: str) -> None:
        self._levels = [_Level("", _open_directory(root))]
        self._described: set[int] = set()
        """The inodes of the directories that the archive described, in case it comes back to one."""

    def enter(self, names: list[str]) -> int:
        """Enter a directory, making it if need be. The returned descriptor is valid until the next call."""
        shared = 0
        for level, name in zip(self._levels[1:], names, strict=False):
            if level.name != name:
                break
            shared += 1
        while len(self._levels) > shared + 1:
            self._leave()
        for name in names[shared:]:
            self._step_into(name)
        return self._levels[-1].fd

    def set_metadata(self, mode: int, mtime_ns: int) -> None:
        """Set the final mode and time of the directory last entered. The target itself stays as it is."""
        if len(self._levels) == 1:
            return
        parent, level = self._levels[-2:]
        status = os.fstat(level.fd)
        # As with tar, someone else's directory can be filled but not changed.
        with contextlib.suppress(PermissionError):
            os.chmod(level.name, stat.S_IMODE(status.st_mode) | stat.S_IRWXU, dir_fd=parent.fd)
            level.final = mode, mtime_ns
            self._described.add(status.st_ino)

    def close(self) -> None:
        while len(self._levels) > 1:
            with contextlib.suppress(OSError):
                self._leave()
        os.close(self._levels.pop().fd)

    def _step_into(self, name: str) -> None:
        parent = self._levels[-1].fd
        with contextlib.suppress(FileExistsError):
            os.mkdir(name, dir_fd=parent)
        self._levels.append(_Level(name, _open_directory(name, parent)))
        status = os.fstat(self._levels[-1].fd)
        if status.st_ino in self._described:
            self.set_metadata(stat.S_IMODE(status.st_mode), status.st_mtime_ns)

    def _leave(self) -> None:
        level = self._levels.pop()
        os.close(level.fd)
        if level.final:
            mode, mtime_ns = level.final
            parent = self._levels[-1].fd
            os.utime(level.name, ns=(mtime_ns, mtime_ns), dir_fd=parent, follow_symlinks=False)
            os.chmod(level.name, mode, dir_fd=parent)
