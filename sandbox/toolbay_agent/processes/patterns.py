"""Looks for a caller's pattern in text. Ripgrep does the matching, since `re` could freeze the agent."""

import contextlib
import os
import time
from collections.abc import Generator, Iterable, Iterator
from typing import NamedTuple

from toolbay_agent.call import Call
from toolbay_agent.errors import ErrorCode, ToolError
from toolbay_agent.poller import wait
from toolbay_agent.processes.children import Child, Children
from toolbay_agent.processes.spool import CHUNK_BYTES
from toolbay_agent.processes.stdin import Stdin

PATTERN = {"min_length": 1, "max_length": 8192}
"""Field metadata for a pattern."""

_WHOLE_LINE_BYTES = 2000
_OPTIONS = (
    *("--no-config", "--text", "--encoding=none", "--line-buffered", "--color=never"),
    *(
        "--no-filename",
        "--line-number",
        "--column",
        f"--max-columns={_WHOLE_LINE_BYTES}",
        "--max-columns-preview",
    ),
)
_SPECIAL = frozenset("\\.^$*+?()[]{}|\n\0")


class Match(NamedTuple):
    line: int
    """Counting from 1."""
    byte: int
    """Where in its line it starts, counting from 0."""
    text: str | None
    """The line, unless it is very long."""


def occurs(pattern: str, pieces: Iterable[str], call: Call) -> bool:
    if _SPECIAL.isdisjoint(pattern):
        # Plain text needs no process, so it can be waited for at the process limit too.
        recent = ""
        return any(pattern in (recent := recent[-len(pattern) :] + piece) for piece in pieces)
    with contextlib.closing(matches(pattern, pieces, call)) as found:
        return any(found)


def matches(pattern: str, pieces: Iterable[str], call: Call) -> Generator[Match, None, None]:
    """Yield the first match of each line that has one. Close the generator, which ends the search."""
    if "\0" in pattern:
        raise ToolError(
            ErrorCode.INVALID_ARGUMENT, "A pattern cannot contain a NUL. Output shows it as \u2400."
        )
    with contextlib.ExitStack() as stack:
        with contextlib.ExitStack() as theirs:
            source, feed = os.pipe()
            theirs.callback(os.close, source)
            stack.callback((stdin := Stdin(feed)).close)
            replies, sink = os.pipe()
            theirs.callback(os.close, sink)
            stack.callback(os.close, replies)
            argv = [*call.session.kit.ripgrep, *_OPTIONS, f"--regexp={pattern}", "-"]
            child = call.session.part(Children).spawn(
                argv, cwd="/", env={}, stdin=source, stdout=sink, stderr=sink
            )
        stack.callback(lambda: None if child.exited else child.kill())
        error_lines = []
        for reply in _communicate(stdin, replies, iter(pieces), call):
            line, column, text = [*reply.split(b":", 2), b"", b""][:3]
            if line.isdigit() and column.isdigit():
                whole = len(text) < _WHOLE_LINE_BYTES
                yield Match(int(line), int(column) - 1, text.decode(errors="replace") if whole else None)
            else:
                error_lines.append(reply.decode(errors="replace"))
        wait(child.exited, call.cancelled)
        call.check()
        _check_exit(child, "\n".join(error_lines))


def _communicate(stdin: Stdin, replies: int, pieces: Iterator[str], call: Call) -> Iterator[bytes]:
    """Feed the text in, and yield the lines that come out."""
    timeout_ms = call.session.policy.search_timeout_ms
    deadline = time.monotonic() + timeout_ms / 1000
    unsent, partial = b"", b""
    while time.monotonic() < deadline:
        write = [] if stdin.fd is None else [stdin.fd]
        ready = wait(call.cancelled, read=[replies], write=write, timeout_s=deadline - time.monotonic())
        call.check()
        if replies in ready:
            if not (data := os.read(replies, CHUNK_BYTES)):
                return
            *lines, partial = (partial + data).split(b"\n")
            yield from lines
        elif ready:
            try:
                unsent = unsent or next(pieces).encode()
                unsent = unsent[stdin.try_write(unsent) :]
            except (StopIteration, BrokenPipeError):
                stdin.close()
    raise ToolError(ErrorCode.TIMEOUT, f"The search took over {timeout_ms} ms. Try a simpler pattern.")


def _check_exit(child: Child, stderr: str) -> None:
    if child.signal is not None:
        raise ToolError(ErrorCode.COMMAND_FAILED, "The search was killed, probably for lack of memory.")
    if child.exit_code not in (0, 1):
        raise ToolError(
            ErrorCode.INVALID_ARGUMENT,
            f"{stderr}\nThe pattern is a ripgrep regular expression that matches within one line. "
            "Put a backslash before a special character to match the character itself.",
        )
