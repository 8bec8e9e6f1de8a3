"""Finds and ends everything that a command started, with no new process or thread.

A daemon leaves its parent and its Unix session, and may clear its environment, but it keeps its resource
limits. So each command is tagged with a value of its own for RLIMIT_LOCKS, which Linux no longer enforces.
"""

import contextlib
import os
import resource
import signal
import time
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

from toolbay_agent import mounts

FIRST_TAG = 1 << 32
_RLIMIT_LOCKS = 10
_PF_EXITING = 4
_LIMIT_LABEL = b"Max file locks"
_KILL_TIMEOUT_S = 5.0


class _Process(NamedTuple):
    pid: int
    parent: int
    leader: int
    tag: int | None


class ProcessTable:
    """The sandbox's live processes at one moment."""

    def __init__(self) -> None:
        self._processes = list(_live_processes())
        self.pids = {process.pid for process in self._processes}

    def family(self, leader: int, tag: int, *, reaped: bool) -> set[int]:
        """Return the processes that have the tag or are in the leader's Unix session, and descendants."""
        # Once the leader is reaped and its session is empty, its PID may come to name another.
        by_session = not (reaped and leader in self.pids)
        members = [
            process.pid
            for process in self._processes
            if process.tag == tag or (process.tag is None and by_session and process.leader == leader)
        ]
        return self._with_descendants(members)

    def descendants(self, ancestor: int) -> set[int]:
        return self._with_descendants([each.pid for each in self._processes if each.parent == ancestor])

    def _with_descendants(self, pending: list[int]) -> set[int]:
        children: dict[int, list[int]] = {}
        for process in self._processes:
            children.setdefault(process.parent, []).append(process.pid)
        found: set[int] = set()
        while pending:
            found.add(pid := pending.pop())
            pending += children.pop(pid, ())
        return found


def has_children(*, but: int | None) -> bool:
    """Whether the agent has a live child. As PID 1 it has one for as long as any command's process lives."""
    own = os.getpid()
    return any(process.parent == own and process.pid != but for process in _live_processes())


def tag_next_child(tag: int) -> None:
    """Tag the next child. If the kernel refuses, descendants are still found by parent and Unix session."""
    with contextlib.suppress(OSError, ValueError):
        resource.setrlimit(_RLIMIT_LOCKS, (tag, resource.getrlimit(_RLIMIT_LOCKS)[1]))


def send(pids: Iterable[int], number: int) -> None:
    for pid in pids:
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.kill(pid, number)


def kill(find: Callable[[ProcessTable], set[int]]) -> None:
    """Kill what `find` finds, and wait until it is dead or proves to be stuck in the kernel."""
    deadline = time.monotonic() + _KILL_TIMEOUT_S
    # Stop them all first: each death would free a PID for the others to fork into.
    stopped: set[int] = set()
    while (fresh := find(ProcessTable()) - stopped) and time.monotonic() < deadline:
        send(fresh, signal.SIGSTOP)
        stopped |= fresh
    alive = stopped | fresh
    while alive:
        send(alive, signal.SIGKILL)
        if time.monotonic() >= deadline:
            return
        time.sleep(0.002)
        table = ProcessTable()
        alive = find(table) | (alive & table.pids)


def stat_fields(pid: str) -> list[bytes]:
    """Return the fields of /proc/PID/stat that follow the name. Empty if the process is gone."""
    return _read(f"/proc/{pid}/stat").rpartition(b")")[2].split()


def is_exiting(pid: int) -> bool:
    """Whether a process is gone, or in the kernel on its way out."""
    fields = stat_fields(str(pid))
    return not fields or (bool(int(fields[6]) & _PF_EXITING) and int(fields[17]) <= 1)


def _live_processes() -> Iterator[_Process]:
    own = os.getpid()
    for name in os.listdir("/proc"):
        if name.isdigit() and int(name) != own:
            fields = stat_fields(name)
            # A process whose first thread has ended shows as a zombie while its other threads run.
            if fields and (fields[0] not in (b"Z", b"X") or int(fields[17]) > 1):
                yield _Process(int(name), parent=int(fields[1]), leader=int(fields[3]), tag=_tag_of(name))


def _tag_of(pid: str) -> int | None:
    soft = _read(f"/proc/{pid}/limits").partition(_LIMIT_LABEL)[2].split(maxsplit=1)
    return int(soft[0]) if soft and soft[0].isdigit() and int(soft[0]) >= FIRST_TAG else None


def _read(path: str) -> bytes:
    try:
        fd = mounts.open_fd(path, os.O_RDONLY)
        try:
            return os.read(fd, 4096)
        finally:
            os.close(fd)
    except OSError:
        return b""
