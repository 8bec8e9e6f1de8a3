"""Copies a directory tree exactly: bytes, holes, modes, owners, times, links and extended attributes.

The source is a sandbox's, so every step goes by descriptor and follows no link. It needs root with the
capabilities CHOWN, DAC_OVERRIDE, FOWNER, FSETID and SETFCAP.
"""

import contextlib
import ctypes
import errno
import itertools
import os
import resource
import stat
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass, field

from toolbay_agent.remove_tree import remove

MAX_DEPTH = 10_000

_READ = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK | os.O_NOATIME
_DIRECTORY = _READ | os.O_DIRECTORY
_CREATE = os.O_WRONLY | os.O_CREAT | os.O_EXCL
_PIECE_BYTES = 16 * 1024 * 1024
_BLOCK_BYTES = 512
_FEW_FILES = 64
_NO_RANGE_COPY = (errno.EXDEV, errno.EINVAL, errno.ENOSYS, errno.EOPNOTSUPP, errno.EPERM)
_HOSTS_ATTRIBUTES = ("security.selinux", "security.SMACK", "trusted.", "user.overlay.", "user.fuseoverlayfs.")


@dataclass
class Level:
    """A directory that is being copied."""

    parent: "Level | None"
    name: str
    source: int
    target: int
    status: os.stat_result
    names: list[str] = field(default_factory=list)
    """The entries that are yet to be copied."""
    left_out: list[str] = field(default_factory=list)

    def trail(self) -> list[str]:
        """List the names that lead here from the top."""
        names, level = [], self
        while level.parent:
            names.append(level.name)
            level = level.parent
        return names[::-1]

    def path(self, name: str = "") -> str:
        return "/" + "/".join(filter(None, [*self.trail(), name]))


class TreeCopy:
    """Makes one directory like another. Subclasses choose what is copied and what of the target stays."""

    def __init__(
        self, on_bytes: Callable[[int], None] = lambda _: None, skipped: Collection[str] = ()
    ) -> None:
        """`skipped` are paths from the top, such as `/proc`, that are neither copied nor removed."""
        self._on_bytes = on_bytes
        self._skipped = set(skipped)
        self._skipped_names = {os.path.basename(path) for path in skipped}
        self._first_links: dict[tuple[int, int], tuple[Level, str]] = {}
        self._can_copy_ranges = True

    def run(self, source: str, target: str) -> None:
        """Copy into a directory that exists. Raises OSError."""
        resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
        levels = [
            self._open(None, "", os.open(f"{source}/.", _DIRECTORY), os.open(f"{target}/.", _DIRECTORY))
        ]
        top = os.dup(levels[0].target)
        while levels:
            level = levels[-1]
            if not level.names:
                self.finish(levels.pop())
                os.close(level.source)
                os.close(level.target)
            elif inner := self._copy_entry(level, level.names.pop(), top):
                if len(levels) == MAX_DEPTH:
                    raise OSError(errno.ELOOP, f"Directories are nested over {MAX_DEPTH} deep")
                levels.append(inner)
        os.close(top)

    def is_wanted(self, level: Level, name: str, status: os.stat_result) -> bool:
        return True

    def staying(self, level: Level) -> Collection[str]:
        """Name the entries of the target that are not removed first."""
        return shared_directories(level.names, level.source, level.target)

    def finish(self, level: Level) -> None:
        copy_metadata(level.source, level.target, level.status)

    def _open(self, parent: Level | None, name: str, source: int, target: int) -> Level:
        level = Level(parent, name, source, target, os.fstat(source), os.listdir(source))
        if present := os.listdir(target):
            for extra in set(present).difference(self.staying(level)):
                if not self._is_skipped(level, extra):
                    remove(f"/proc/self/fd/{target}/{extra}")
        return level

    def _is_skipped(self, level: Level, name: str) -> bool:
        return name in self._skipped_names and level.path(name) in self._skipped

    def _copy_entry(self, level: Level, name: str, top: int) -> Level | None:
        """Copy one entry, or open a directory for copying."""
        status = None if self._is_skipped(level, name) else os.lstat(name, dir_fd=level.source)
        if status is None or not self.is_wanted(level, name, status):
            level.left_out.append(name)
        elif stat.S_ISDIR(status.st_mode):
            with contextlib.suppress(FileExistsError):
                os.mkdir(name, 0o700, dir_fd=level.target)
            source, target = (os.open(name, _DIRECTORY, dir_fd=fd) for fd in (level.source, level.target))
            return self._open(level, name, source, target)
        elif status.st_nlink > 1 and self._link(level, name, status, top):
            pass
        elif stat.S_ISREG(status.st_mode):
            self._copy_file(level, name, status)
        else:
            _copy_special(level, name, status)
        return None

    def _link(self, level: Level, name: str, status: os.stat_result, top: int) -> bool:
        """Link to the copy of the same file, if there is one yet."""
        first_level, first_name = self._first_links.setdefault((status.st_dev, status.st_ino), (level, name))
        if first_level is level and first_name == name:
            return False
        fd = os.dup(top)
        for step in first_level.trail():
            fd, outer = os.open(step, _DIRECTORY, dir_fd=fd), fd
            os.close(outer)
        os.link(first_name, name, src_dir_fd=fd, dst_dir_fd=level.target, follow_symlinks=False)
        os.close(fd)
        return True

    def _copy_file(self, level: Level, name: str, status: os.stat_result) -> None:
        source = os.open(name, _READ, dir_fd=level.source)
        target = os.open(name, _CREATE, 0o600, dir_fd=level.target)
        if status.st_blocks * _BLOCK_BYTES >= status.st_size:
            self._copy_range(source, target, 0, status.st_size)
        else:
            for start, end in _data_ranges(source, status.st_size):
                self._copy_range(source, target, start, end)
            os.ftruncate(target, status.st_size)
        copy_metadata(source, target, status)
        os.close(source)
        os.close(target)

    def _copy_range(self, source: int, target: int, start: int, end: int) -> None:
        """Copy within the kernel. File systems such as btrfs and XFS share the blocks instead."""
        while start < end:
            size = min(end - start, _PIECE_BYTES)
            if self._can_copy_ranges:
                try:
                    size = os.copy_file_range(source, target, size, start, start)
                except OSError as error:
                    if error.errno not in _NO_RANGE_COPY:
                        raise
                    self._can_copy_ranges = False
                    continue
            else:
                os.lseek(target, start, os.SEEK_SET)
                size = os.sendfile(target, source, start, size)
            if not size:
                return
            start += size
            self._on_bytes(size)


def shared_directories(names: Iterable[str], source: int, target: int) -> set[str]:
    """Pick the names that are directories in both. To remove one would detach any mount in it."""
    return {name for name in names if _is_directory(name, target) and _is_directory(name, source)}


def _is_directory(name: str, fd: int) -> bool:
    with contextlib.suppress(FileNotFoundError):
        return stat.S_ISDIR(os.lstat(name, dir_fd=fd).st_mode)
    return False


def copy_metadata(source: int, target: int, status: os.stat_result) -> None:
    # In this order, since a change of owner clears the set-id bits and file capabilities.
    os.fchown(target, status.st_uid, status.st_gid)
    wanted = _attributes(source)
    for name in wanted:
        try:
            os.setxattr(target, name, os.getxattr(source, name))
        except OSError as error:
            # A volume's file system, such as NFS, may have no place for an image's attributes.
            if error.errno != errno.EOPNOTSUPP:
                raise
    for name in _attributes(target) - wanted if stat.S_ISDIR(status.st_mode) else ():
        os.removexattr(target, name)
    os.fchmod(target, stat.S_IMODE(status.st_mode))
    os.utime(target, ns=(status.st_atime_ns, status.st_mtime_ns))


def _attributes(fd: int) -> set[str]:
    try:
        return {name for name in os.listxattr(fd) if not name.startswith(_HOSTS_ATTRIBUTES)}
    except OSError as error:
        if error.errno != errno.EOPNOTSUPP:
            raise
        return set()


def _copy_special(level: Level, name: str, status: os.stat_result) -> None:
    """Copy a link, a pipe or a socket. A device, which only an image can bring, is left out."""
    if stat.S_ISLNK(status.st_mode):
        os.symlink(os.readlink(name, dir_fd=level.source), name, dir_fd=level.target)
    elif stat.S_ISFIFO(status.st_mode) or stat.S_ISSOCK(status.st_mode):
        os.mknod(name, stat.S_IFMT(status.st_mode), dir_fd=level.target)
    else:
        return
    os.chown(name, status.st_uid, status.st_gid, dir_fd=level.target, follow_symlinks=False)
    if not stat.S_ISLNK(status.st_mode):
        os.chmod(name, stat.S_IMODE(status.st_mode), dir_fd=level.target)
    os.utime(name, ns=(status.st_atime_ns, status.st_mtime_ns), dir_fd=level.target, follow_symlinks=False)


def _data_ranges(fd: int, size: int) -> Iterator[tuple[int, int]]:
    end = 0
    while end < size:
        try:
            start = os.lseek(fd, end, os.SEEK_DATA)
        except OSError as error:
            if error.errno != errno.ENXIO:
                raise
            return
        yield start, (end := min(os.lseek(fd, start, os.SEEK_HOLE), size))


def sync_disk(directory: str) -> None:
    """Wait until all that was written to this directory's file system is on disk."""
    if ctypes.CDLL(None, use_errno=True).syncfs(os.open(directory, os.O_RDONLY)):
        raise OSError(number := ctypes.get_errno(), os.strerror(number))


def sync_tree(directory: str) -> None:
    """Flush a tree to disk. `sync_disk` waits for other writers too, so a few files are synced singly."""
    try:
        if len(first := list(itertools.islice(_paths(directory), _FEW_FILES))) < _FEW_FILES:
            for path in first:
                os.fsync(fd := os.open(path, _READ))
                os.close(fd)
            return
    except OSError as error:
        if error.errno != errno.ENAMETOOLONG:
            raise
    sync_disk(directory)


def _paths(directory: str) -> Iterator[str]:
    """Yield the directories and regular files of a tree."""
    yield directory
    with os.scandir(directory) as entries:
        for entry in entries:
            if entry.is_dir(follow_symlinks=False):
                yield from _paths(entry.path)
            elif entry.is_file(follow_symlinks=False):
                yield entry.path
