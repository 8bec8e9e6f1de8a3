"""Writes the members of a tar stream under one directory, and nowhere else."""

import contextlib
import os
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

from toolbay_agent.archives.dir_stack import DirStack
from toolbay_agent.archives.members import Member, members
from toolbay_agent.archives.source import InvalidArchive, Source, plain
from toolbay_agent.definition import MAX_PATH_CHARS
from toolbay_agent.errors import ErrorCode, ToolError
from toolbay_agent.files.temp_files import Temporary
from toolbay_agent.growth import ENTRY_BYTES, require_fit, require_room
from toolbay_agent.models.files import MAX_ARCHIVE_DEPTH
from toolbay_agent.realpath import is_under, real_path
from toolbay_agent.rules.access import Access
from toolbay_agent.rules.path_rules import PathRules

_PERMISSION_BITS = 0o777
_MAX_TIME_NS = 2**63 - 1


@dataclass
class Progress:
    written: int = 0
    skipped: int = 0
    size_bytes: int = 0
    last_name: str = ""

    def summary(self) -> str:
        if not self.written:
            return "Nothing was written."
        return f"Members written, each whole: {self.written}, the last being {self.last_name!r}."


@dataclass(frozen=True, kw_only=True)
class Unpacker:
    root: str
    """The real path of the target, which is made if need be."""
    strip_components: int
    max_members: int
    max_bytes: int
    check: Callable[[], None]
    """Raises to stop the work."""
    rules: PathRules | None = None

    def run(self, upload: Iterable[bytes]) -> Progress:
        """Unpack an upload. Each member is written whole or not at all; a ToolError says how many were."""
        progress = Progress()
        try:
            with contextlib.ExitStack() as stack:
                writer = None
                for member in members(Source(self._bounded(plain(upload)))):
                    self._admit(member, progress)
                    # Only now, so that a body that is no archive leaves no directory behind.
                    writer = writer or stack.enter_context(contextlib.closing(_Writer(self)))
                    if writer.write(member):
                        progress.written += 1
                        progress.size_bytes += member.size_bytes
                        progress.last_name = member.name
                    else:
                        progress.skipped += 1
        except ToolError as error:
            raise ToolError(error.code, f"{error.message} {progress.summary()}") from error
        _make_target(self.root)
        return progress

    def _bounded(self, pieces: Iterable[bytes]) -> Iterator[bytes]:
        """Enforce the size limit on headers and skipped members too: little compressed data can pack many."""
        total = 0
        for piece in pieces:
            self.check()
            self._check_size(total := total + len(piece))
            yield piece

    def _check_size(self, size_bytes: int) -> None:
        if size_bytes > self.max_bytes:
            raise ToolError(ErrorCode.TOO_LARGE, f"The archive unpacks to over {self.max_bytes} bytes.")

    def _admit(self, member: Member, progress: Progress) -> None:
        self.check()
        if progress.written + progress.skipped >= self.max_members:
            raise ToolError(ErrorCode.TOO_LARGE, f"The archive has over {self.max_members} members.")
        self._check_size(progress.size_bytes + member.size_bytes)
        for name in (member.name, member.link):
            if len(name) > MAX_PATH_CHARS or "\0" in name:
                raise InvalidArchive(f"The name {name[:200]!r} is too long or has a NUL in it.")
        if member.kind == "symlink" and not member.link:
            raise InvalidArchive(f"The link {member.name!r} has no target.")


def _make_target(root: str) -> None:
    try:
        os.makedirs(root, exist_ok=True)
    except FileExistsError:
        raise ToolError(ErrorCode.NOT_A_DIRECTORY, f"{root} is not a directory.") from None


class _Writer:
    def __init__(self, job: Unpacker) -> None:
        _make_target(job.root)
        self._job = job
        self._dir_stack = DirStack(job.root)
        self._temporary = Temporary()
        self._draft = self._temporary.name
        self._old_size = 0
        """The size of the file that the current member replaces."""

    def close(self) -> None:
        self._temporary.close()
        self._dir_stack.close()

    def write(self, member: Member) -> bool:
        """Write a member. Return False if it is skipped: a device, or one with no name left."""
        names = self._names(member.name)
        if not names or member.kind == "device":
            return False
        self._require_allowed(names, member)
        mode = member.mode & _PERMISSION_BITS
        mtime_ns = min(max(member.mtime_ns, -_MAX_TIME_NS), _MAX_TIME_NS)
        try:
            self._old_size = self._require_entry(names)
            if member.kind == "directory":
                self._enter(names, member)
                self._dir_stack.set_metadata(mode, mtime_ns)
            else:
                parent = self._enter(names[:-1], member)
                self._temporary.place_in(os.path.join(self._job.root, *names[:-1]))
                self._replace(parent, names[-1], member, mode, mtime_ns)
        except IsADirectoryError:
            message = f"The member {member.name!r} would replace a directory."
            raise ToolError(ErrorCode.IS_A_DIRECTORY, message) from None
        except OSError as error:
            raise ToolError.from_os(error, member.name) from error
        return True

    def _require_entry(self, names: list[str]) -> int:
        """Require room for a member's name, unless it replaces a file. Return the size of that file."""
        with contextlib.suppress(OSError):
            return os.lstat(os.path.join(self._job.root, *names)).st_size
        require_room(ENTRY_BYTES)
        return 0

    def _names(self, path: str) -> list[str]:
        # As in tar, a leading `.` counts as a component to strip.
        names = [name for name in path.split("/") if name]
        if path.startswith("/") or ".." in names:
            raise InvalidArchive(f"The name {path!r} is refused: it is absolute or has `..` in it.")
        if len(names) > MAX_ARCHIVE_DEPTH:
            raise InvalidArchive(f"The name {path[:200]!r} is over {MAX_ARCHIVE_DEPTH} directories deep.")
        return [name for name in names[self._job.strip_components :] if name != "."]

    def _require_allowed(self, names: list[str], member: Member) -> None:
        if (rules := self._job.rules) is None:
            return
        root = self._job.root
        real = real_path(os.path.join(root, *names), follow=member.kind == "directory")
        rules.admit_entry(real, root, Access.WRITE)
        if member.kind == "hard_link":
            source = real_path(os.path.join(root, *self._names(member.link)), follow=False)
            rules.admit_entry(source, root, Access.READ | Access.WRITE)

    def _enter(self, names: list[str], member: Member) -> int:
        try:
            return self._dir_stack.enter(names)
        except NotADirectoryError:  # Also what a link on the way gives.
            return self._dir_stack.enter(self._resolved(names, member))

    def _resolved(self, names: list[str], member: Member) -> list[str]:
        """Resolve the links in a directory's path. Raise unless the result is under the target too."""
        root = self._job.root
        real = os.path.realpath(os.path.join(root, *names))
        if not is_under(real, root):
            raise InvalidArchive(f"The member {member.name!r} leads out of the target through a link.")
        return [name for name in real[len(root) :].split("/") if name]

    def _replace(self, parent: int, name: str, member: Member, mode: int, mtime_ns: int) -> None:
        """Put a member in place by a rename, so that nothing is written through a hard or symbolic link."""
        draft = self._draft
        try:
            if member.kind == "hard_link":
                self._link(parent, member)
            else:
                self._create(parent, member, mode)
                os.utime(draft, ns=(mtime_ns, mtime_ns), dir_fd=parent, follow_symlinks=False)
            os.rename(draft, name, src_dir_fd=parent, dst_dir_fd=parent)
        finally:
            # A rename between two names of one file succeeds and leaves both.
            with contextlib.suppress(FileNotFoundError):
                os.unlink(draft, dir_fd=parent)

    def _create(self, parent: int, member: Member, mode: int) -> None:
        if member.kind == "symlink":
            os.symlink(member.link, self._draft, dir_fd=parent)
        elif member.kind == "fifo":
            os.mkfifo(self._draft, dir_fd=parent)
            os.chmod(self._draft, mode, dir_fd=parent)
        else:
            fd = os.open(self._draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600, dir_fd=parent)
            try:
                self._fill(fd, member)
                os.fchmod(fd, mode)
            finally:
                os.close(fd)

    def _fill(self, fd: int, member: Member) -> None:
        end, growth_bytes = 0, -self._old_size
        for end, piece in member.content:
            require_room(min(len(piece), growth_bytes := growth_bytes + len(piece)))
            while piece:
                count = os.pwrite(fd, piece, end)
                end, piece = end + count, piece[count:]
        if end != member.size_bytes:
            os.ftruncate(fd, member.size_bytes)
        require_fit(fd, growth_bytes)

    def _link(self, parent: int, member: Member) -> None:
        names = self._names(member.link)
        source = os.path.join(self._job.root, *self._resolved(names[:-1], member), *names[-1:])
        if not names or not os.path.lexists(source):
            raise InvalidArchive(f"The member {member.name!r} links to {member.link!r}, which is missing.")
        os.link(source, self._draft, dst_dir_fd=parent, follow_symlinks=False)
