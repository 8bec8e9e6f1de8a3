"""A program that has been started, with the agent's ends of its pipes."""

import contextlib
import os
from signal import SIGKILL

from toolbay_agent.poller import wait
from toolbay_agent.processes.program import Program, StartedProgram
from toolbay_agent.processes.transcript import StreamName
from toolbay_agent.session import Session

PIPE = -2
"""In place of a descriptor for standard input: a new pipe."""

_END_WAIT_S = 2.0


class PipedProcess:
    """A started program and its pipes. It is either released, making the pipes the caller's, or discarded."""

    def __init__(self, session: Session, program: Program, stdin: int, *, joins_streams: bool) -> None:
        """Start the program. `stdin` is a descriptor that stays the caller's, DEVNULL or PIPE."""
        with contextlib.ExitStack() as theirs, contextlib.ExitStack() as ours:
            self.feed = None
            if stdin == PIPE:
                stdin, self.feed = _pipe(program, theirs, ours)
            out, stdout = _pipe(program, ours, theirs)
            self.pipes: dict[int, StreamName] = {out: "stdout"}
            stderr = stdout
            if not joins_streams:
                err, stderr = _pipe(program, ours, theirs)
                self.pipes[err] = "stderr"
            self._started = StartedProgram(session, program, stdin, stdout, stderr)
            self._ours: contextlib.ExitStack | None = ours.pop_all()
        self.child = self._started.child
        self.is_blocked = self._started.is_blocked

    def release(self, program: Program) -> None:
        try:
            self._started.release(program)
        except BaseException:
            self.discard()
            raise
        self._ours = None

    def discard(self) -> None:
        """Kill the program and close its pipes. Does nothing once it is released."""
        if self._ours is not None:
            if not self.child.exited:
                with contextlib.suppress(OSError):
                    os.kill(self.child.pid, SIGKILL)
                wait(self.child.exited, timeout_s=_END_WAIT_S)
            self._started.close()
            self._ours.close()
            self._ours = None


def _pipe(program: Program, reader: contextlib.ExitStack, writer: contextlib.ExitStack) -> tuple[int, int]:
    """Make a pipe. Each end is closed with the stack that is given for it."""
    read_fd, write_fd = os.pipe()
    reader.callback(os.close, read_fd)
    writer.callback(os.close, write_fd)
    if program.user:
        # Opening /dev/stdout or /dev/stdin checks the pipe's own permissions.
        os.fchmod(read_fd, 0o666)
    return read_fd, write_fd
