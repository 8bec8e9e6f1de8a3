"""Stops and continues all of a sandbox's processes with signals, where there is no cgroup to freeze.

Parents are stopped first and continued last, so no shell takes a stopped child for a suspended job.
"""

import contextlib
import os
import signal
import time
from collections.abc import Iterator
from typing import NamedTuple

from toolbay_agent.processes.descendants import send, stat_fields

_POLL_S = 0.001
_SLOW_PARENT_S = 1.0
"""After this, a process that is stuck in the kernel no longer delays the stopping of its children."""
_AT_REST = (b"T", b"t", b"Z", b"X")


class _Process(NamedTuple):
    parent: int
    is_running: bool


@contextlib.contextmanager
def processes_stopped(patience_s: float) -> Iterator[None]:
    """Stop every process for the block. One that was stopped already stays so afterwards.

    A process that is still in a system call after `patience_s` stops as that returns.
    """
    signalled: dict[int, float] = {}
    try:
        deadline, earlier = time.monotonic() + patience_s, None
        while (now := time.monotonic()) < deadline:
            table = _scan()
            # A process can fork and exit during a scan, so it takes two that agree.
            if not _stop_topmost(table, signalled, now):
                if table == earlier:
                    break
            else:
                time.sleep(_POLL_S)
            earlier = table
        yield
    finally:
        send(reversed(signalled), signal.SIGCONT)


def _stop_topmost(table: dict[int, _Process], signalled: dict[int, float], now: float) -> bool:
    """Signal the running processes that have no running ancestor. Returns whether there were any."""
    children: dict[int, list[int]] = {}
    for pid, process in table.items():
        children.setdefault(process.parent, []).append(pid)
    # What the runtime starts in a container has no parent there.
    pending = children.pop(os.getpid(), []) + (children.pop(0, []) if os.getpid() == 1 else [])
    is_any_running = False
    while pending:
        if table[pid := pending.pop()].is_running:
            is_any_running = True
            since = signalled.setdefault(pid, now)
            send([pid], signal.SIGSTOP)
            if now - since < _SLOW_PARENT_S:
                continue
        pending += children.pop(pid, ())
    return is_any_running


def _scan() -> dict[int, _Process]:
    table = {}
    for name in os.listdir("/proc"):
        if name.isdigit() and int(name) != os.getpid() and (fields := stat_fields(name)):
            has_threads = int(fields[17]) > 1
            is_running = fields[0] not in _AT_REST or (has_threads and _has_running_thread(name))
            table[int(name)] = _Process(int(fields[1]), is_running)
    return table


def _has_running_thread(pid: str) -> bool:
    try:
        threads = [stat_fields(f"{pid}/task/{name}") for name in os.listdir(f"/proc/{pid}/task")]
    except OSError:
        return False
    return any(fields and fields[0] not in _AT_REST for fields in threads)
