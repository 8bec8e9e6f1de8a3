"""Waits for a job to print something, to listen on a port, or to end."""

import contextlib
import time
from typing import Literal

from toolbay_agent.call import Call
from toolbay_agent.poller import wait
from toolbay_agent.processes import patterns, views
from toolbay_agent.processes.job import Job
from toolbay_agent.processes.spool import CHUNK_BYTES

WaitResult = Literal["pattern", "port", "output", "exit", "timeout"]

_CHECK_S = 0.05
_TCP_LISTEN = "0A"


def wait_for(
    job: Job, call: Call, *, offset: int, pattern: str | None, port: int | None, exit_: bool, timeout_ms: int
) -> WaitResult:
    """Wait for the first condition to be met. With no condition, wait for any output past `offset`."""
    deadline = time.monotonic() + timeout_ms / 1000
    watcher = _PatternWatcher(job, pattern, offset) if pattern else None
    any_output = not (pattern or port or exit_)
    while True:
        # Read first, so that what it printed last is still searched. What it left running may print more.
        ended = bool(job.ended)
        # A foreground command has always ended by now, so only what it left running is worth waiting for.
        over = ended and ((exit_ and job.status.background) or not job.has_processes())
        if watcher and watcher.has_match(call):
            return "pattern"
        if port and _is_listening(port):
            return "port"
        if over:
            return "exit"
        if any_output and job.settled_end() > offset:
            return "output"
        if (left_s := deadline - time.monotonic()) <= 0:
            return "timeout"
        wait(call.cancelled, *([] if ended else [job.ended]), timeout_s=min(left_s, _CHECK_S))
        call.check()


class _PatternWatcher:
    """Searches each line once, and the unfinished last one again whenever it has grown."""

    def __init__(self, job: Job, pattern: str, offset: int) -> None:
        self._job = job
        self._pattern = pattern
        self._start = offset
        self._searched_to: int | None = None

    def has_match(self, call: Call) -> bool:
        spool, end = self._job.transcript.spool, self._job.settled_end()
        if end == self._searched_to:
            return False
        if patterns.occurs(self._pattern, views.cleaned(spool.chunks(self._start, end), call), call):
            return True
        at, last = spool.read(max(self._start, end - CHUNK_BYTES), CHUNK_BYTES)
        self._start, self._searched_to = at + last.rfind(b"\n", 0, max(end - at, 0)) + 1, end
        return False


def _is_listening(port: int) -> bool:
    """Whether a port is listening. Asks the kernel: a trial connection would be the server's first client."""
    for table in ("/proc/net/tcp", "/proc/net/tcp6"):
        with contextlib.suppress(OSError), open(table) as rows:
            for row in rows:
                _, address, _, state, *_ = row.split()
                if state == _TCP_LISTEN and address.endswith(f":{port:04X}"):
                    return True
    return False
