"""The files that a checkout's index lists."""

import os
import re
import stat
from typing import NamedTuple

from toolbay_agent.worktrees.git import Git

_SECOND_NS = 1_000_000_000
_GITLINK = 0o160000
_HEADER = re.compile(r"(?:\A|\n)(\w) ([0-7]{6}) ([0-9a-f]+) \d\t(.*)", re.DOTALL)
_STAMP = re.compile(r"mtime: (\d+):(\d+)\n.*?size: (\d+)", re.DOTALL)


class Tracked(NamedTuple):
    tag: str
    """The status letter that `git ls-files -v` gives it."""
    mode: int
    blob: str
    mtime_ns: int = -1
    size: int = -1

    @property
    def is_submodule(self) -> bool:
        return self.mode == _GITLINK

    @property
    def is_watched(self) -> bool:
        """False if git was told not to look at the file: `skip-worktree` or `assume-unchanged`."""
        return self.tag != "S" and self.tag.isupper()

    def is_untouched(self, real: str) -> bool:
        """Whether the file is as it was when git last found it to match the blob."""
        try:
            status = os.lstat(real)
        except OSError:
            return False
        # A copy of the sandbox may have kept only whole seconds.
        mtimes_ns = (self.mtime_ns, self.mtime_ns - self.mtime_ns % _SECOND_NS)
        return (
            stat.S_ISREG(status.st_mode)
            and status.st_mtime_ns in mtimes_ns
            and status.st_size % 2**32 == self.size
        )


def tracked_files(git: Git) -> dict[str, Tracked]:
    """Return the tracked files, by their paths from the top of the checkout."""
    files: dict[str, Tracked] = {}
    path = None
    # Each record is the stamps of one entry, then the start of the next.
    for record in git.records("ls-files", "-z", "-v", "--stage", "--debug"):
        header = _HEADER.search(record)
        if path is not None and (
            stamp := _STAMP.search(record, 0, header.start() if header else len(record))
        ):
            mtime_ns = int(stamp[1]) * _SECOND_NS + int(stamp[2])
            files[path] = files[path]._replace(mtime_ns=mtime_ns, size=int(stamp[3]))
        if header:
            files[path := header[4]] = Tracked(header[1], int(header[2], 8), header[3])
    return files
