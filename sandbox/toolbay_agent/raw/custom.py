"""Runs the command of an operator's `shell` tool. The arguments reach it as data, never in its text."""

import json
import os
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from toolbay_agent.call import Call
from toolbay_agent.definition import Outcome, Risk, Tool
from toolbay_agent.errors import ErrorCode, ToolError
from toolbay_agent.models.processes import ProcessStatus, describe_outcome, limit_notices
from toolbay_agent.policy import KIB
from toolbay_agent.processes import views
from toolbay_agent.processes.jobs import Jobs
from toolbay_agent.processes.launch import unattended_environment
from toolbay_agent.processes.program import Program, directory_at
from toolbay_agent.schema import Arguments, Data
from toolbay_agent.session import Session
from toolbay_agent.text.budget import size_of, with_notices

MAX_VARIABLE_BYTES = 120 * KIB
"""Linux passes no variable of more than 128 KiB to a program."""


@dataclass(frozen=True, kw_only=True)
class CommandArguments(Arguments):
    command: str
    timeout_ms: int
    as_variables: Sequence[str]
    """The names of the arguments that also become variables."""
    given: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True, kw_only=True)
class CustomData(Data):
    """What a custom tool gave. A field that its executor has no use for is null."""

    exit_code: int | None = None
    """Of a `shell` tool's command. Null if a signal ended it."""
    output_ref: str | None = None
    """Names a `shell` tool's whole output to the `output` tool."""
    process_id: str | None = None
    """For the `process` tool, if a `shell` tool left processes running."""
    status: int | None = None
    """The status with which an `http` tool's server answered."""
    value: Any = None
    """An `http` tool's answer if that is JSON, or an `mcp` tool's structured content."""


def variable_of(argument: str) -> str:
    """Name an argument's variable. The prefix keeps it from standing in for `PATH` or `BASH_ENV`."""
    return f"ARG_{re.sub('[^A-Za-z0-9]', '_', argument).upper()}"


def _run(arguments: CommandArguments, call: Call) -> Outcome[CustomData]:
    session, jobs = call.session, call.session.part(Jobs)
    program = Program(
        command=arguments.command, cwd=directory_at(session.cwd), env=_environment(arguments, session)
    )
    with open(os.memfd_create("arguments"), "wb") as stdin:
        stdin.write(f"{_as_json(arguments.given)}\n".encode())
        stdin.seek(0)
        with jobs.foreground(
            program, call, timeout_ms=arguments.timeout_ms, for_model=True, stdin=stdin.fileno()
        ) as monitor:
            while not monitor.is_over():
                monitor.step(call.cancelled)
                call.check()
    job, spool = monitor.job, monitor.job.transcript.spool
    status = job.status
    lingers = job.has_leftovers()
    view = views.tail(spool, 0, job.settled_end(), call)
    if view.cut or lingers:
        job.polled_offset = view.end
        jobs.keep(job)
    error = _error(status, arguments.timeout_ms)
    output = with_notices(
        view.text,
        views.cut_notice(spool, view, status.id),
        error.message if error else None,
        *limit_notices(status, session.setup),
        f"It left processes running. The `process` tool knows them as {status.id}." if lingers else None,
    )
    data = CustomData(
        exit_code=status.exit_code, output_ref=status.id, process_id=status.id if lingers else None
    )
    return Outcome(output, data, view.cut, error)


def _environment(arguments: CommandArguments, session: Session) -> dict[str, str]:
    """Build the environment, without `bash` calls' exports so that the command means the same every time."""
    env = unattended_environment(session) | {"WORKSPACE": session.setup.workspace}
    for name in arguments.as_variables:
        env.pop(variable_of(name), None)
        if (value := arguments.given.get(name)) is None:
            continue
        text = value if isinstance(value, str) else _as_json(value)
        if "\0" in text:
            raise ToolError(ErrorCode.INVALID_ARGUMENT, f"Nothing was run: `{name}` holds a NUL character.")
        if size_of(text) > MAX_VARIABLE_BYTES:
            message = f"Nothing was run: `{name}` is over the limit of {MAX_VARIABLE_BYTES} bytes."
            raise ToolError(ErrorCode.TOO_LARGE, message)
        env[variable_of(name)] = text
    return env


def _as_json(value: Any) -> str:
    # JSON Schema takes 3.0 for an integer, and a shell does not.
    is_whole = isinstance(value, float) and value.is_integer()
    return json.dumps(int(value) if is_whole else value, ensure_ascii=False, separators=(",", ":"))


def _error(status: ProcessStatus, timeout_ms: int) -> ToolError | None:
    if status.exit_code == 0 and status.state == "exited" and not status.disk_full:
        return None
    if status.timed_out:
        return ToolError(ErrorCode.TIMEOUT, f"The tool's command was killed after {timeout_ms} ms.")
    causes = (
        (status.out_of_memory, ErrorCode.OUT_OF_MEMORY),
        (status.too_many_processes, ErrorCode.TOO_MANY_PROCESSES),
        (status.disk_full, ErrorCode.NO_SPACE),
    )
    code = next((code for is_cause, code in causes if is_cause), ErrorCode.COMMAND_FAILED)
    return ToolError(code, f"The tool's command {describe_outcome(status)}.")


RUN = Tool(
    name="custom.run",
    summary="Run a custom tool's command",
    description="Callers never see this. They call the operator's tool, which the service sends as this one.",
    risk=Risk.SHELL,
    arguments=CommandArguments,
    data=CustomData,
    example={},
    run=_run,
    starts_command=True,
    waits_for_command=True,
    process_id_field="process_id",
)
