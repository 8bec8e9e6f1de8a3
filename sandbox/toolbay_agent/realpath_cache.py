"""Resolves links, and can tell later, at little cost, whether the answers are still valid.

A name comes to mean something else only through a change to its directory, which moves that directory's
`st_ctime_ns`. Asking an open directory for that is far cheaper than a lookup, above all on FUSE.
"""

import contextlib
import errno
import os
import time
from collections.abc import Iterator

_MAX_DIRECTORIES = 32
_MAX_LINKS = 40
_TICK_NS = 50_000_000
_SECOND_NS = 1_000_000_000
_STABLE_ERRNOS = (errno.ENOENT, errno.ENOTDIR, errno.EACCES, errno.EINVAL, errno.ENAMETOOLONG)
"""Failures that go away only with a change to a directory further up."""
_VIRTUAL_DIRS = ("/proc/", "/sys/", "/dev/")


def is_settled(status: os.stat_result, began_ns: int) -> bool:
    """Whether a ctime is a tick before `began_ns`. A file with a newer one can change and keep its times."""
    tick_ns = _TICK_NS if status.st_ctime_ns % _SECOND_NS else 2 * _SECOND_NS
    return status.st_ctime_ns < began_ns - tick_ns


class RealpathCache:
    def __init__(self) -> None:
        self._began_ns = time.time_ns()
        self._is_cacheable = True
        self._watched: set[str] = set()
        self._ctimes_ns: dict[int, int] = {}
        self._targets: dict[str, str | None] = {}

    def __del__(self) -> None:
        for fd in self._ctimes_ns:
            os.close(fd)

    def is_valid(self) -> bool:
        """Whether every path that it has resolved would resolve the same now."""
        try:
            for fd, ctime_ns in self._ctimes_ns.items():
                if os.fstat(fd).st_ctime_ns != ctime_ns:
                    return False
        except OSError:
            return False
        return self._is_cacheable

    def real_path(self, path: str) -> str:
        """Resolve an absolute path as `os.path.realpath` does."""
        real, names, links = "/", path.split("/")[::-1], 0
        while names:
            if (name := names.pop()) in ("", ".", ".."):
                real = os.path.dirname(real) if name == ".." else real
            elif (target := self._target(real, name)) is None:
                real = os.path.join(real, name)
            elif (links := links + 1) > _MAX_LINKS:
                self._is_cacheable = False
                return os.path.realpath(path)
            else:
                real = "/" if target.startswith("/") else real
                names += target.split("/")[::-1]
        return real

    def _target(self, directory: str, name: str) -> str | None:
        if (path := os.path.join(directory, name)) not in self._targets:
            self._targets[path] = None
            with self._checking_errors():
                self._watch(directory)
            with self._checking_errors():
                self._targets[path] = os.readlink(path)
        return self._targets[path]

    @contextlib.contextmanager
    def _checking_errors(self) -> Iterator[None]:
        try:
            yield
        except (OSError, ValueError) as error:
            self._is_cacheable &= getattr(error, "errno", None) in _STABLE_ERRNOS

    def _watch(self, directory: str) -> None:
        if not self._is_cacheable or directory in self._watched:
            return
        self._watched.add(directory)
        if len(self._ctimes_ns) == _MAX_DIRECTORIES or f"{directory}/".startswith(_VIRTUAL_DIRS):
            self._is_cacheable = False
            return
        fd = os.open(directory, os.O_PATH | os.O_DIRECTORY)
        self._ctimes_ns[fd] = 0
        status = os.fstat(fd)
        self._ctimes_ns[fd] = status.st_ctime_ns
        self._is_cacheable = is_settled(status, self._began_ns)
