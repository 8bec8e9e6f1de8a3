"""Lets one call of a root session use files as another user, with the kernel checking permissions."""

import contextlib
import os
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from toolbay_agent.errors import ErrorCode, ToolError
from toolbay_agent.session import Session

_PR_SET_DUMPABLE = 4


class _SystemCalls(NamedTuple):
    setgroups: int
    setresgid: int
    setresuid: int


_GENERIC = _SystemCalls(159, 149, 147)
_BY_MACHINE = {
    "x86_64": _SystemCalls(116, 119, 117),
    "aarch64": _GENERIC,
    "riscv64": _GENERIC,
    "loongarch64": _GENERIC,
}


@contextlib.contextmanager
def acting_as(name: str | None, session: Session) -> Iterator[None]:
    """Give this thread alone the user's ids for the block, which must start no thread and no process."""
    if name is None:
        yield
        return
    from toolbay_agent.processes.launch import resolve_user

    user = resolve_user(session, name)
    if user.is_current():
        yield
        return
    with contextlib.ExitStack() as undo:
        thread = _Thread()
        gid, groups = os.getgid(), os.getgroups()
        thread.set_groups(user.groups)
        undo.callback(thread.set_groups, groups)
        thread.set_gid(user.gid)
        undo.callback(thread.set_gid, gid)
        thread.set_uid(user.uid)
        undo.callback(thread.set_uid, 0)
        yield


class _Thread:
    """The calling thread's ids. The C library's functions would change those of every thread."""

    def __init__(self) -> None:
        import ctypes

        machine = os.uname().machine
        if machine not in _BY_MACHINE or ctypes.sizeof(ctypes.c_long) != 8:
            message = f"Files can't be used as another user on {machine}. Run a command as that user."
            raise ToolError(ErrorCode.USER_UNAVAILABLE, message)
        self._numbers = _BY_MACHINE[machine]
        self._ctypes = ctypes
        self._libc = ctypes.CDLL(None, use_errno=True)

    def set_groups(self, groups: Sequence[int]) -> None:
        array = (self._ctypes.c_uint32 * len(groups))(*groups)
        self._change(self._numbers.setgroups, len(groups), self._ctypes.addressof(array))

    def set_gid(self, gid: int) -> None:
        self._change(self._numbers.setresgid, gid, gid, -1)

    def set_uid(self, uid: int) -> None:
        # The saved id stays root's. It is the way back, and keeps the user's processes off this thread.
        self._change(self._numbers.setresuid, uid, uid, -1)

    def _change(self, *arguments: int) -> None:
        if self._libc.syscall(*map(self._ctypes.c_long, arguments)) != 0:
            reason = os.strerror(self._ctypes.get_errno())
            raise ToolError(ErrorCode.USER_UNAVAILABLE, f"The sandbox can't change its user: {reason}.")
        # A change of ids resets this to the host's `fs.suid_dumpable`.
        self._libc.prctl(_PR_SET_DUMPABLE, 0, 0, 0, 0)
