"""How often the sandbox has run into its memory and process limits, on cgroup v1 and v2."""

import contextlib
import os
import re
from typing import NamedTuple

from toolbay_agent.session import Session

ROOT = "/sys/fs/cgroup"

_OOM_KILLS = re.compile(rb"(?m)^oom_kill (\d+)")
_REFUSED_FORKS = re.compile(rb"(?m)^max (\d+)")


class LimitHits(NamedTuple):
    oom_kills: int
    refused_forks: int


class Cgroup:
    """The session's limit counters. They stay at zero where there is no limit or no visible cgroup."""

    def __init__(self, session: Session, root: str = ROOT) -> None:
        self._session = session
        self._memory = _open_first(root, "memory.events", "memory/memory.oom_control")
        self._pids = _open_first(root, "pids.events", "pids/pids.events")

    def limit_hits(self) -> LimitHits:
        setup = self._session.setup
        return LimitHits(
            oom_kills=_count(self._memory, _OOM_KILLS) if setup.memory_mb else 0,
            refused_forks=_count(self._pids, _REFUSED_FORKS) if setup.pids else 0,
        )


def _open_first(root: str, *names: str) -> int | None:
    """Open the first file that exists. It stays open, since it is read twice for every command."""
    for name in names:
        with contextlib.suppress(OSError):
            return os.open(os.path.join(root, name), os.O_RDONLY)
    return None


def _count(fd: int | None, pattern: re.Pattern[bytes]) -> int:
    with contextlib.suppress(OSError):
        if fd is not None and (found := pattern.search(os.pread(fd, 1024, 0))):
            return int(found[1])
    return 0
