"""What is known of one command, as data and in words."""

import signal
import time
from collections.abc import Mapping
from dataclasses import MISSING, dataclass, field, replace
from typing import Any, Literal

from toolbay_agent.errors import ErrorCode, ToolError
from toolbay_agent.schema import Data
from toolbay_agent.session_setup import Setup

MAX_COMMAND_CHARS = 2000
SHELL_SIGNAL_BASE = 128
MAX_POSITION = 2**53 - 1
OFFSET = {"ge": 0, "le": MAX_POSITION}
"""Field metadata for a place in a command's output."""
PROCESS_ID = {"min_length": 1, "max_length": 64}
"""Field metadata for the id of a process."""

_HEADLINE_CHARS = 200


def described(text: str, default: Any = MISSING, bounds: Mapping[str, int] | None = None) -> Any:
    """Declare a base class's field with a description. A docstring would not reach subclasses' schemas."""
    return field(default=default, metadata={"description": text, **(bounds or {})})


@dataclass(frozen=True, kw_only=True)
class Ending(Data):
    exit_code: int | None = described(
        "Its exit code. Null while it runs, if a signal ended it, and if it was lost.", default=None
    )
    signal: int | None = described("The number of the signal that ended it.", default=None)
    timed_out: bool = described("Whether it was killed for passing its timeout.", default=False)
    out_of_memory: bool = described(
        "Whether the kernel killed a process of the sandbox for lack of memory while it ran.", default=False
    )
    too_many_processes: bool = described(
        "Whether the sandbox's process limit refused a new process or thread while it ran.", default=False
    )
    disk_full: bool = described(
        "Whether it failed for lack of disk space, or the sandbox passed its disk limit while it ran.",
        default=False,
    )
    # Filled in place by another thread, so that a status which is being replaced can't lose a reason.
    network_errors: list[str] = field(
        default_factory=list,
        metadata={"description": "Why its connections were refused: the last 5 reasons."},
    )
    duration_ms: int | None = described(
        "How long it ran. Null while it runs, and if it was lost.", default=None
    )


@dataclass(frozen=True, kw_only=True)
class ProcessStatus(Ending):
    """A command, with all that it started."""

    id: str = described("Names it to the `process` and `output` tools and in the routes for processes.")
    state: Literal["running", "exited", "killed", "lost"] = described(
        "`killed` is by a signal, a timeout or a request. `lost` is when the sandbox stopped while it ran.",
        default="running",
    )
    command: str = described("The command, cut to 2,000 characters.")
    cwd: str = described("The directory in which it started.")
    background: bool = described("False if a call waits, or waited, for it.")
    call_id: str = described("The call that started it.")
    pid: int = described("The process id, in the sandbox, of its first process.")
    started_at: str = described("When it started, in RFC 3339.")


@dataclass(frozen=True, kw_only=True)
class ProcessInfo(ProcessStatus):
    """A command, with all that it started, as it is now."""

    live_processes: int
    """How many of its processes live. Some may, though the command itself has ended."""
    stdin_open: bool
    """Whether its standard input can be written to."""
    output_bytes: int
    """Bytes that it has written, on both streams."""
    dropped_bytes: int
    """Bytes at the start of the output that are not kept."""


def restored(saved: dict[str, Any]) -> ProcessStatus:
    """Load a status that an earlier sandbox agent saved. Nothing that it ran has survived it."""
    status = ProcessStatus(**saved)
    return replace(status, state="lost") if status.state == "running" else status


def signal_name(number: int) -> str:
    try:
        return signal.Signals(number).name
    except ValueError:
        return f"signal {number}"


def signal_number(given: str | int) -> int:
    """Parse a signal, given as `TERM`, `sigterm`, `15` or "15"."""
    name = str(given).strip().upper().removeprefix("-").removeprefix("SIG")
    known = {str(int(number)): int(number) for number in signal.valid_signals()}
    known |= {member.removeprefix("SIG"): int(value) for member, value in signal.Signals.__members__.items()}
    if name not in known:
        message = (
            f"There is no signal {str(given)[:40]}. Use a name such as TERM, INT, HUP or KILL, or its number."
        )
        raise ToolError(ErrorCode.INVALID_ARGUMENT, message)
    return known[name]


def headline(command: str) -> str:
    """Shorten a command to one line for a list."""
    line = command.strip().replace("\n", "\\n")
    return line if len(line) <= _HEADLINE_CHARS else f"{line[:_HEADLINE_CHARS]}…"


def describe_outcome(status: ProcessStatus) -> str:
    """Describe a command's state or outcome, in a few words that follow "the command"."""
    if status.state == "running":
        return "is running"
    if status.state == "lost":
        return "was lost when the sandbox stopped or restarted"
    if status.timed_out:
        return "timed out and was killed"
    if status.signal is not None:
        return f"was killed by {signal_name(status.signal)}"
    if status.state == "killed":
        return f"was told to stop, and exited with code {status.exit_code}"
    number = (status.exit_code or 0) - SHELL_SIGNAL_BASE
    cause = f", the shell's code for {signal_name(number)}" if 0 < number < signal.SIGRTMIN - 2 else ""
    return f"exited with code {status.exit_code}{cause}"


def limit_notices(status: Ending, setup: Setup) -> list[str]:
    """Return a sentence for each of the sandbox's limits that the command ran into."""
    sentences = []
    if status.out_of_memory:
        sentences.append(
            f"Out of memory: the sandbox reached its limit of {setup.memory_mb} MiB, and the kernel killed "
            "at least one process. Use less memory, or run fewer things at once."
        )
    if status.too_many_processes:
        sentences.append(
            f"Too many processes: the sandbox reached its limit of {setup.pids} processes and threads. "
            "Run fewer at once, or kill some with the `process` tool."
        )
    if status.disk_full:
        limit = f" The sandbox may hold {setup.disk_mb} MiB, in one file or in all." if setup.disk_mb else ""
        sentences.append(
            f"Disk full: the sandbox was or became full while it ran, so a file may be incomplete.{limit} "
            "Delete files that you don't need, or write less."
        )
    return sentences + status.network_errors


def timestamp() -> str:
    """Return the current time in RFC 3339."""
    seconds, nanoseconds = divmod(time.time_ns(), 10**9)
    return f"{time.strftime('%Y-%m-%dT%H:%M:%S', time.gmtime(seconds))}.{nanoseconds // 1000:06}Z"
