"""One command, from its start until no process has its output pipes open."""

import contextlib
import fcntl
import os
import sys
import termios
import time
from collections.abc import Callable, Collection
from dataclasses import dataclass, field, replace
from signal import SIGCONT, SIGKILL, SIGTERM

from toolbay_agent.call import Call
from toolbay_agent.errors import ErrorCode, ToolError
from toolbay_agent.models.processes import ProcessInfo, ProcessStatus, describe_outcome, signal_number
from toolbay_agent.poller import Flag, wait
from toolbay_agent.processes.cgroup import Cgroup, LimitHits
from toolbay_agent.processes.children import Child
from toolbay_agent.processes.descendants import ProcessTable, is_exiting
from toolbay_agent.processes.diagnose import OUTPUT_TAIL_BYTES, failed_for_network, failed_for_space
from toolbay_agent.processes.spool import CHUNK_BYTES
from toolbay_agent.processes.stdin import Stdin
from toolbay_agent.processes.transcript import StreamName, Transcript
from toolbay_agent.processes.write_block import WriteBlock
from toolbay_agent.session_setup import Setup
from toolbay_agent.text.cleaner import finished_length

GRACE_S = 2.0
"""How long a command that is told to stop may take before it is killed."""

_STOP_CHECK_S = 0.01
_SIGNAL_WAIT_S = 0.2
_FINISH_WAIT_S = 2.0


@dataclass(eq=False)
class Job:
    """A command's state. Any thread may read or end it. Only its monitor reads its pipes and finishes it."""

    status: ProcessStatus
    transcript: Transcript
    child: Child | None = None
    """None for the job of an earlier agent."""
    stdin: Stdin = field(default_factory=lambda: Stdin(None))
    has_writers: bool = False
    """Whether any process still has its output pipes open."""
    is_kept: bool = False
    """Whether it is saved for the next agent."""
    polled_offset: int = 0
    """Where the `process` tool last stopped reading."""
    killed: bool = False
    """Whether a caller asked to kill it."""
    ended: Flag = field(default_factory=Flag)
    changed: Flag = field(default_factory=Flag)
    """Set and replaced at new output and at the end. Take it before looking, then wait for it."""

    def notify(self) -> None:
        changed, self.changed = self.changed, Flag()
        changed.set()

    def info(self, table: ProcessTable | None = None) -> ProcessInfo:
        spool = self.transcript.spool
        return ProcessInfo(
            **vars(self.status),
            live_processes=len(self.processes(table)),
            stdin_open=self.stdin.fd is not None,
            output_bytes=spool.end,
            dropped_bytes=spool.start.offset,
        )

    def processes(self, table: ProcessTable | None = None) -> set[int]:
        return self.child.processes(table) if self.child else set()

    def has_processes(self) -> bool:
        return self.child is not None and (self.child.has_group() or bool(self.processes()))

    def has_leftovers(self) -> bool:
        """Whether an ended command left processes running. One that is just ending does not count."""
        if self.status.timed_out or not (self.has_writers or (self.child and self.child.has_group())):
            return False
        return not all(map(is_exiting, self.processes()))

    def settled_end(self) -> int:
        """Return the end of the output, less a character or an escape that is still being written."""
        is_writing, end = self.has_writers, self.transcript.spool.end
        if not is_writing:
            return end
        start, data = self.transcript.spool.read(max(end - CHUNK_BYTES, 0), CHUNK_BYTES)
        return start + finished_length(data)

    def checked_offset(self, offset: int) -> int:
        if offset > (end := self.transcript.spool.end):
            message = f"Offset {offset} is past the end of the output, which has {end} bytes so far."
            raise ToolError(ErrorCode.INVALID_ARGUMENT, message)
        return offset

    def write(self, data: bytes, call: Call, deadline: float) -> int:
        """Write to its standard input, and return how much of the data it took by the deadline."""
        try:
            return self.stdin.write(data, call, deadline)
        except BrokenPipeError:
            why = describe_outcome(self.status) if self.ended else "has its standard input closed"
            raise ToolError(
                ErrorCode.NOT_RUNNING, f"Process {self.status.id} {why}, so it takes no input."
            ) from None

    def signal(self, given: str | int | None) -> int:
        """Signal all of its processes, and return how many there were.

        No signal means SIGTERM, and SIGKILL for those that outlast the grace. After that, as after SIGKILL,
        they are gone and the status says so.
        """
        number = None if given is None else signal_number(given)
        if not (self.child and (count := len(self.processes()))):
            wait(self.ended, timeout_s=_FINISH_WAIT_S)
            return 0
        if number is not None and number != SIGKILL:
            self.child.send_signal(number)
            wait(self.ended, timeout_s=_SIGNAL_WAIT_S)
            return count
        self.killed = not self.child.exited
        if number is None:
            self.child.send_signal(SIGTERM)
            self.child.send_signal(SIGCONT)
            deadline = time.monotonic() + GRACE_S
            while self.has_processes() and time.monotonic() < deadline:
                time.sleep(_STOP_CHECK_S)
        self.child.kill()
        wait(self.ended, timeout_s=_FINISH_WAIT_S)
        return count


class JobMonitor:
    """Reads a job's output and enforces its timeout, on one thread at a time: its call's, then the pump's."""

    def __init__(
        self,
        job: Job,
        child: Child,
        pipes: dict[int, StreamName],
        *,
        timeout_ms: int | None,
        setup: Setup,
        cgroup: Cgroup,
        hits_before: LimitHits,
        block: WriteBlock,
        on_output: Callable[[int], None],
        on_end: Callable[[], None],
    ) -> None:
        self.job = job
        self.child = child
        self.pipes = pipes
        self.sink: Callable[[StreamName, bytes], None] = self.store
        """Where output goes."""
        self._started = time.monotonic()
        self._deadline = None if timeout_ms is None else self._started + timeout_ms / 1000
        self._timed_out = False
        self._output_tail = b""
        self._setup = setup
        self._cgroup = cgroup
        self._hits_before = hits_before
        self._block = block
        self._blocks_before = block.times_on
        self._on_output = on_output
        self._on_end = on_end
        for fd in pipes:
            os.set_blocking(fd, False)

    def time_left_s(self) -> float | None:
        """Return how soon `serve` has something to do, even if no pipe is ready."""
        times = [
            each for each in (None if self.job.ended else self._deadline, self.job.transcript.due) if each
        ]
        return min(times) - time.monotonic() if times else None

    def is_over(self) -> bool:
        """Whether the command has ended. One that was killed counts even if it is stuck in the kernel."""
        return bool(self.child.exited) or self._timed_out

    def step(
        self,
        *flags: Flag,
        read: Collection[int] = (),
        write: Collection[int] = (),
        within_s: float | None = None,
    ) -> set[int]:
        """Wait once, for the job or for what the caller adds, and `serve`. Returns the ready descriptors."""
        watched = [*self.pipes, *read]
        timeout_s = min((each for each in (within_s, self.time_left_s()) if each is not None), default=None)
        ready = wait(self.child.exited, *flags, read=watched, write=write, timeout_s=timeout_s)
        self.serve(ready)
        return ready

    def serve(self, ready: set[int]) -> None:
        """Read the pipes that are ready, and enforce the timeout."""
        for fd in ready & self.pipes.keys():
            self._read(fd)
        now = time.monotonic()
        if (due := self.job.transcript.due) and due <= now:
            self.job.transcript.release(now)
            self.job.notify()
        if self._deadline and self._deadline <= now and not (self.job.ended or self.is_over()):
            self._timed_out = True
            self.child.kill()

    def drain(self, linger_s: float = 0) -> None:
        """Read all that the command wrote before it ended, and what follows within `linger_s`."""
        for fd in list(self.pipes):
            # A child that was left behind may write for ever, so stop at what is in the pipe now.
            left = int.from_bytes(fcntl.ioctl(fd, termios.FIONREAD, bytes(4)), sys.byteorder)
            while left >= 0 and (size := self._read(fd)):
                left -= size
        deadline = time.monotonic() + linger_s
        while self.pipes and (left_s := deadline - time.monotonic()) > 0:
            self.serve(wait(read=list(self.pipes), timeout_s=left_s))

    def finish(self) -> None:
        """Record how the command ended."""
        job, child, hits = self.job, self.child, self._cgroup.limit_hits()
        job.stdin.close()
        job.transcript.settle()
        with contextlib.suppress(OSError, MemoryError):
            self._block.review()
        has_filled = self._block.is_on and self._block.times_on > self._blocks_before
        if not job.status.network_errors and (
            why := failed_for_network(child, self._output_tail, self._setup)
        ):
            job.status.network_errors.append(why)
        job.status = replace(
            job.status,
            state="killed" if job.killed or self._timed_out or child.signal else "exited",
            exit_code=None if self._timed_out else child.exit_code,
            signal=child.signal,
            timed_out=self._timed_out,
            out_of_memory=hits.oom_kills > self._hits_before.oom_kills,
            too_many_processes=hits.refused_forks > self._hits_before.refused_forks,
            disk_full=not (job.killed or self._timed_out)
            and (has_filled or failed_for_space(child, self._output_tail, self._setup, self._block.is_on)),
            duration_ms=round((time.monotonic() - self._started) * 1000),
        )
        self._on_end()
        job.ended.set()
        job.notify()

    def store(self, stream: StreamName, data: bytes) -> None:
        self.job.transcript.append(stream, data)
        self.job.notify()
        self._on_output(len(data))

    def _read(self, fd: int) -> int:
        try:
            data = os.read(fd, CHUNK_BYTES)
        except BlockingIOError:
            return 0
        if data:
            self._output_tail = (self._output_tail + data[-OUTPUT_TAIL_BYTES:])[-OUTPUT_TAIL_BYTES:]
            self.sink(self.pipes[fd], data)
        else:
            del self.pipes[fd]
            os.close(fd)
            if not self.pipes:
                self.job.transcript.settle()
                self.job.has_writers = False
                self.job.notify()
        return len(data)
