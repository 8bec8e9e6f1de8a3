"""Background processes for a program. They are the same ones that the `process` tool sees."""

import binascii
import contextlib
import os
import time
from dataclasses import dataclass

from toolbay_agent.call import Call
from toolbay_agent.definition import InputKind, Operation, Writes
from toolbay_agent.models.processes import ProcessInfo, described
from toolbay_agent.policy import MAX_TIMEOUT_MS
from toolbay_agent.poller import wait
from toolbay_agent.processes.job import Job
from toolbay_agent.processes.jobs import Jobs
from toolbay_agent.processes.transcript import StreamName
from toolbay_agent.raw.exec import CommandArguments, program_of
from toolbay_agent.schema import Arguments, Data


@dataclass(frozen=True, kw_only=True)
class ListProcessesArguments(Arguments):
    pass


@dataclass(frozen=True, kw_only=True)
class IdArguments(Arguments):
    id: str


@dataclass(frozen=True, kw_only=True)
class SignalArguments(IdArguments):
    signal: str | int | None


@dataclass(frozen=True, kw_only=True)
class FollowArguments(IdArguments):
    offset: int


@dataclass(frozen=True, kw_only=True)
class InputFields(Arguments):
    close: bool = described("Close the standard input once all of the data is written.", default=False)
    timeout_ms: int = described(
        "How long to wait for the process to take the data.",
        default=30_000,
        bounds={"ge": 1, "le": MAX_TIMEOUT_MS},
    )


@dataclass(frozen=True, kw_only=True)
class InputArguments(InputFields, IdArguments):
    pass


@dataclass(frozen=True, kw_only=True)
class ProcessList(Data):
    items: list[ProcessInfo]


@dataclass(frozen=True, kw_only=True)
class InputWritten(Data):
    written_bytes: int
    """How much of the data the process took."""
    timed_out: bool
    """Whether it took only a part in time. The input then stays open, for the rest."""


@dataclass(frozen=True, kw_only=True)
class OutputChunk(Data):
    stream: StreamName
    """Where the bytes were written."""
    data_base64: str
    """The exact bytes, which may end in the middle of a character."""
    offset: int
    """Where they start, counting the bytes of both streams."""
    next_offset: int
    """Where to resume after them."""
    dropped_bytes: int
    """Bytes just before these that are no longer kept, and so were skipped."""


def _start(arguments: CommandArguments, call: Call) -> ProcessInfo:
    program = program_of(arguments, call.session)
    with contextlib.ExitStack() as stack:
        stdin = None
        if arguments.has_stdin:
            # The call must not wait for the process to read it, and the disk must not see it.
            file = stack.enter_context(open(os.memfd_create("stdin"), "wb"))
            file.writelines(call.chunks())
            file.seek(0)
            stdin = file.fileno()
        jobs = call.session.part(Jobs)
        job = jobs.start_background(
            program, call, timeout_ms=arguments.timeout_ms, for_model=False, stdin=stdin
        )
    return job.info()


def _list(arguments: ListProcessesArguments, call: Call) -> ProcessList:
    return ProcessList(items=call.session.part(Jobs).listed())


def _get(arguments: IdArguments, call: Call) -> ProcessInfo:
    return _job(arguments, call).info()


def _input(arguments: InputArguments, call: Call) -> InputWritten:
    job, deadline, total = _job(arguments, call), time.monotonic() + arguments.timeout_ms / 1000, 0
    for chunk in call.chunks():
        total += (written := job.write(chunk, call, deadline))
        if written < len(chunk):
            return InputWritten(written_bytes=total, timed_out=True)
    if arguments.close:
        job.stdin.close()
    return InputWritten(written_bytes=total, timed_out=False)


def _signal(arguments: SignalArguments, call: Call) -> ProcessInfo:
    job = _job(arguments, call)
    job.signal(arguments.signal)
    return job.info()


def _remove(arguments: IdArguments, call: Call) -> ProcessInfo:
    job = _job(arguments, call)
    job.signal("KILL")
    call.session.part(Jobs).forget(job)
    return job.info()


def _follow(arguments: FollowArguments, call: Call) -> ProcessInfo:
    """Emit the status, then each OutputChunk. Return the status at the end."""
    job = _job(arguments, call)
    offset, last = job.checked_offset(arguments.offset), None
    call.emit(job.info())
    while last is None or offset < last:
        changed = job.changed
        if last is None and job.ended:
            # What it left running may write for ever.
            last = job.transcript.spool.end
        pieces = job.transcript.pieces(offset)
        for stream, start, data in pieces:
            chunk = OutputChunk(
                stream=stream,
                data_base64=binascii.b2a_base64(data, newline=False).decode(),
                offset=start,
                next_offset=start + len(data),
                dropped_bytes=start - offset,
            )
            call.emit(chunk)
            offset = chunk.next_offset
        if not pieces:
            if last is not None:
                break
            wait(changed, call.cancelled)
        call.check()
    return job.info()


def _job(arguments: IdArguments, call: Call) -> Job:
    return call.session.part(Jobs).get(arguments.id)


START = Operation(
    name="processes.start",
    arguments=CommandArguments,
    data=ProcessInfo,
    run=_start,
    writes=Writes.ANYTHING,
    input=InputKind.STDIN,
    starts_command=True,
    process_id_field="id",
)
LIST = Operation(name="processes.list", arguments=ListProcessesArguments, data=ProcessList, run=_list)
GET = Operation(name="processes.get", arguments=IdArguments, data=ProcessInfo, run=_get)
INPUT = Operation(
    name="processes.input",
    arguments=InputArguments,
    data=InputWritten,
    run=_input,
    writes=Writes.ANYTHING,
    input=InputKind.STDIN,
)
SIGNAL = Operation(
    name="processes.signal", arguments=SignalArguments, data=ProcessInfo, run=_signal, writes=Writes.ANYTHING
)
REMOVE = Operation(
    name="processes.remove", arguments=IdArguments, data=ProcessInfo, run=_remove, writes=Writes.ANYTHING
)
FOLLOW = Operation(name="processes.follow", arguments=FollowArguments, data=ProcessInfo, run=_follow)
