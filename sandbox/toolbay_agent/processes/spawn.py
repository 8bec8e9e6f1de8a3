"""Starts one process, with the C function that `subprocess` and `multiprocessing` use.

Importing `subprocess` would take half a MiB of every sandbox, and `os.posix_spawn` can set neither the
directory nor the user.
"""

import os
import sys
from _posixsubprocess import fork_exec
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

_UNSET = -1
_ALLOW_VFORK = (True,) if sys.version_info < (3, 14) else ()
_MAX_FAILURE_BYTES = 1024


class User(NamedTuple):
    uid: int
    gid: int
    groups: Sequence[int] = ()
    home: str = "/"
    name: str | None = None

    def is_current(self) -> bool:
        return (self.uid, self.gid) == (os.getuid(), os.getgid())


def start_process(
    argv: Sequence[str],
    *,
    cwd: str,
    env: Mapping[str, str],
    streams: Sequence[int],
    pass_fds: Sequence[int],
    user: User | None,
) -> int:
    """Start the leader of a new Unix session, with no other descriptors and no ignored signal of Python's.

    Returns its PID once it runs the program. Raises OSError, and leaves no child, if it can't.
    """
    if any("=" in name for name in env):
        raise ValueError("The name of a variable cannot contain '='.")
    stdin, stdout, stderr = streams
    directories = [""] if "/" in argv[0] else env.get("PATH", os.defpath).split(":")
    failures, failures_in_child = os.pipe()
    try:
        try:
            arguments: tuple[Any, ...] = (
                argv,
                [os.fsencode(os.path.join(directory, argv[0])) for directory in directories],
                True,  # Close all descriptors but these:
                tuple(sorted({*pass_fds, failures_in_child})),
                cwd,
                [os.fsencode(f"{name}={value}") for name, value in env.items()],
                *(stdin, _UNSET, _UNSET, stdout, _UNSET, stderr, failures, failures_in_child),
                True,  # Restore signals.
                True,  # Call setsid.
                _UNSET,  # The process group.
                *((user.gid, list(user.groups), user.uid) if user else (None, None, None)),
                _UNSET,  # The umask.
                None,  # A function to call before the program.
                *_ALLOW_VFORK,
            )
            pid = fork_exec(*arguments)
        finally:
            os.close(failures_in_child)
        failure = b""
        while data := os.read(failures, _MAX_FAILURE_BYTES):
            failure += data
    finally:
        os.close(failures)
    if not failure:
        return pid
    os.waitpid(pid, 0)
    _, digits, stage = failure.split(b":", 2)
    number = int(digits, 16)
    raise OSError(number, os.strerror(number), cwd if stage.startswith(b"noexec") else argv[0])
