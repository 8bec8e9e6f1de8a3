"""Runs a command for a program: exact bytes in and out, and nothing of the `bash` tool's state."""

import contextlib
from collections.abc import Sequence
from dataclasses import dataclass, field

from toolbay_agent.call import Call
from toolbay_agent.definition import PATH, InputKind, Operation, Writes
from toolbay_agent.errors import ErrorCode, ToolError
from toolbay_agent.models.processes import Ending, described
from toolbay_agent.policy import MIB
from toolbay_agent.processes.children import DEVNULL
from toolbay_agent.processes.job import JobMonitor
from toolbay_agent.processes.jobs import Jobs
from toolbay_agent.processes.launch import base_environment, resolve_user
from toolbay_agent.processes.pipes import PIPE
from toolbay_agent.processes.program import Program, directory_at
from toolbay_agent.processes.transcript import StreamName
from toolbay_agent.raw.paths import anchor
from toolbay_agent.schema import Arguments
from toolbay_agent.session import Session

MAX_STREAM_BYTES = 64 * MIB
"""Of each of stdin, stdout and stderr."""
DEFAULT_TIMEOUT_MS = 600_000

_MAX_TIMEOUT_MS = 7 * 24 * 3600 * 1000


@dataclass(frozen=True, kw_only=True)
class CommandFields(Arguments):
    argv: Sequence[str] | None = described(
        "A program, looked for on PATH, and its arguments, which no shell sees. Give this or `command`.",
        default=None,
        bounds={"min_length": 1, "max_length": 100_000},
    )
    command: str | None = described(
        "Text for bash to run. Give this or `argv`.", default=None, bounds={"max_length": 16 * MIB}
    )
    cwd: str | None = described(
        "Where to run, by default in the workspace: absolute, relative to that, or starting with `~`.",
        default=None,
        bounds=PATH,
    )
    timeout_ms: int | None = described(
        "When to kill it, with all that it started. By default 600,000, or never in the background.",
        default=None,
        bounds={"ge": 1, "le": _MAX_TIMEOUT_MS},
    )


@dataclass(frozen=True, kw_only=True)
class CommandArguments(CommandFields):
    env: dict[str, str] = field(default_factory=dict)
    user: str | None = None
    has_stdin: bool = False
    """Whether the call's stream holds the command's input."""


@dataclass(frozen=True, kw_only=True)
class StreamSwitch:
    """The bytes that follow belong to this stream. Those before the first switch are stdout."""

    stream: StreamName


def program_of(arguments: CommandArguments, session: Session) -> Program:
    command = arguments.argv or arguments.command
    if command is None or (arguments.argv and arguments.command is not None):
        raise ToolError(ErrorCode.INVALID_ARGUMENT, "Give exactly one of `argv` and `command`.")
    user = None if arguments.user is None else resolve_user(session, arguments.user)
    return Program(
        command=command,
        cwd=directory_at(anchor(arguments.cwd or ".", session)),
        env=base_environment(session, user) | arguments.env,
        user=user,
    )


class _Relay:
    """Streams a command's output to the service."""

    def __init__(self, call: Call) -> None:
        self._call = call
        self._stream: StreamName = "stdout"
        self._sizes = {"stdout": 0, "stderr": 0}

    def send(self, stream: StreamName, data: bytes) -> None:
        self._sizes[stream] += len(data)
        if self._sizes[stream] > MAX_STREAM_BYTES:
            raise ToolError(
                ErrorCode.TOO_LARGE,
                f"The command ran, and was killed when its {stream} passed {MAX_STREAM_BYTES // MIB} MiB. "
                "Redirect it to a file and download that, or start a background process and follow it.",
            )
        if stream != self._stream:
            self._stream = stream
            self._call.emit(StreamSwitch(stream=stream))
        self._call.send(data)


def _run(arguments: CommandArguments, call: Call) -> Ending:
    with call.session.part(Jobs).foreground(
        program_of(arguments, call.session),
        call,
        timeout_ms=arguments.timeout_ms or DEFAULT_TIMEOUT_MS,
        for_model=False,
        stdin=PIPE if arguments.has_stdin else DEVNULL,
    ) as monitor:
        monitor.sink = _Relay(call).send
        # A command need not read its input.
        with contextlib.suppress(BrokenPipeError):
            _feed(monitor, call)
        monitor.job.stdin.close()
        while not monitor.is_over():
            monitor.step(call.cancelled)
            call.check()
    return Ending(**{name: getattr(monitor.job.status, name) for name in Ending.__dataclass_fields__})


def _feed(monitor: JobMonitor, call: Call) -> None:
    """Pass the input on as fast as the command takes it, and its output meanwhile."""
    stdin, unsent = monitor.job.stdin, memoryview(b"")
    while stdin.fd is not None and not monitor.is_over():
        if unsent:
            monitor.step(call.cancelled, write=[stdin.fd])
            unsent = unsent[stdin.try_write(unsent) :]
        elif not call.readable:
            monitor.step(call.cancelled, call.readable)
        elif isinstance(item := call.receive(), bytes):
            unsent = memoryview(item)
        else:
            return
        call.check()


RUN = Operation(
    name="exec.run",
    arguments=CommandArguments,
    data=Ending,
    run=_run,
    time_limit_ms=lambda arguments, _: arguments.timeout_ms or DEFAULT_TIMEOUT_MS,
    writes=Writes.ANYTHING,
    input=InputKind.STDIN,
    starts_command=True,
    waits_for_command=True,
)
