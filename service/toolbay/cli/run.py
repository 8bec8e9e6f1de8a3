"""`toolbay run` and `toolbay exec`: a command in a sandbox, joined to this process's streams."""

import contextlib
import os
import signal
import sys
import threading
from collections.abc import Iterator
from typing import TYPE_CHECKING, Annotated

import typer

from toolbay.cli.common import Refusal, SessionId, attach, pairs, utf8
from toolbay.cli.output import note
from toolbay.cli.sessions import Copy, Env, Exclude, Image, Set, request_of, temp_session

if TYPE_CHECKING:
    from toolbay.client import Session, models

TIMED_OUT = 124

_INPUT_BYTES = 1024 * 1024
_LIMITS = {"out_of_memory": "memory", "too_many_processes": "process", "disk_full": "disk"}

Argv = Annotated[
    list[str], typer.Argument(metavar="COMMAND...", help="A program and its arguments. No shell sees them.")
]
Timeout = Annotated[
    float | None, typer.Option(help="Kill the command after this many seconds.", min=0.001, max=604800)
]


def run(
    argv: Argv,
    image: Image = None,
    copy: Copy = None,
    exclude: Exclude = None,
    env: Env = None,
    more: Set = None,
    timeout_s: Timeout = None,
) -> None:
    """Run a command in a new session, and delete that afterwards. Exits as the command does."""
    argv = list(map(utf8, argv))
    with temp_session(request_of(image, env, more), copy, exclude) as session:
        code = _stream(session, session.start_process(argv, timeout_ms=_ms(timeout_s)))
    raise typer.Exit(code)


def exec_(
    session_id: SessionId,
    argv: Argv,
    cwd: Annotated[str | None, typer.Option(help="Where to run.", show_default="the workspace")] = None,
    env: Env = None,
    user: Annotated[str | None, typer.Option(help="In a root session, whom to run as.")] = None,
    timeout_s: Timeout = None,
) -> None:
    """Run a command in a session. Exits as the command does."""
    from toolbay.client import ToolbayError

    argv, variables = list(map(utf8, argv)), pairs(env, "--env")
    with attach(session_id) as session:
        process = session.start_process(argv, cwd=cwd, env=variables, user=user, timeout_ms=_ms(timeout_s))
        try:
            code = _stream(session, process)
        except BaseException:
            with contextlib.suppress(ToolbayError):
                session.with_options(retries=0, timeout_s=10).signal_process(process.id)
            raise
    raise typer.Exit(code)


def _ms(seconds: float | None) -> int | None:
    return None if seconds is None else round(seconds * 1000)


def _stream(session: "Session", process: "models.ProcessInfo") -> int:
    threading.Thread(target=_forward_stdin, args=(session, process.id), daemon=True).start()
    dropped = 0
    with _forwarding_interrupt(session, process.id):
        for chunk in session.follow_process(process.id):
            dropped += chunk.dropped_bytes
            stream = sys.stderr if chunk.stream == "stderr" else sys.stdout
            stream.buffer.write(chunk.data)
            stream.buffer.flush()
    ended = session.get_process(process.id)
    for flag, limit in _LIMITS.items():
        if getattr(ended, flag):
            note(f"The sandbox ran into its {limit} limit.")
    if dropped:
        raise Refusal(
            f"{dropped:,} bytes of output were lost, as it came faster than it was read. Write it to a file."
        )
    if ended.timed_out:
        note("The command ran out of time, and was killed.")
        return TIMED_OUT
    if ended.exit_code is None and ended.signal is None:
        raise Refusal("The sandbox stopped while the command ran.")
    return 128 + (ended.signal or 0) if ended.exit_code is None else ended.exit_code


def _forward_stdin(session: "Session", process_id: str) -> None:
    """Forward stdin from a pipe or a file. A terminal counts as no input; `toolbay shell` is for typing."""
    from toolbay.client import Conflict, NotFound, ToolbayError

    try:
        while data := _read_input():
            while data:
                data = data[session.write_to_process(process_id, data=data).written_bytes :]
        session.write_to_process(process_id, close=True)
    except (Conflict, NotFound, RuntimeError):
        # The command has ended or closed its input, or this process is on its way out.
        pass
    except (ToolbayError, OSError) as error:
        if threading.main_thread().is_alive() and _is_running(session, process_id):
            note(f"The command is stopped, since its input could not be passed on: {error}")
            with contextlib.suppress(ToolbayError):
                session.signal_process(process_id)


def _read_input() -> bytes:
    return b"" if sys.stdin is None or sys.stdin.isatty() else os.read(sys.stdin.fileno(), _INPUT_BYTES)


def _is_running(session: "Session", process_id: str) -> bool:
    from toolbay.client import ToolbayError

    with contextlib.suppress(ToolbayError, RuntimeError):
        return session.get_process(process_id).state == "running"
    return False


@contextlib.contextmanager
def _forwarding_interrupt(session: "Session", process_id: str) -> Iterator[None]:
    """Forward the first Ctrl-C to the command. The second interrupts this process."""
    from toolbay.client import ToolbayError

    def send() -> None:
        with contextlib.suppress(ToolbayError):
            session.signal_process(process_id, signal="INT")

    def on_interrupt(*_: object) -> None:
        # Not `before`, which in a background job is to ignore it.
        signal.signal(signal.SIGINT, signal.default_int_handler)
        # This may have interrupted code that holds the lock of the connection pool.
        threading.Thread(target=send, daemon=True).start()

    before = signal.signal(signal.SIGINT, on_interrupt)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, before)
