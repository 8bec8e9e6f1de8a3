"""The shells of foreground `bash` calls. Starting one takes longer than most commands, so one is ready."""

import contextlib
import os
import resource
import subprocess
import threading
from typing import NamedTuple

from toolbay_agent.processes import shell_state
from toolbay_agent.processes.descendants import stat_fields
from toolbay_agent.processes.launch import bash_argv, unattended_environment
from toolbay_agent.processes.pipes import Plumbed
from toolbay_agent.processes.program import Program
from toolbay_agent.realpath import real_path
from toolbay_agent.session import Session


class _Recipe(NamedTuple):
    """All that a shell's state depends on before it has a command."""

    argv: list[str]
    cwd: str
    env: dict[str, str]
    setting: str


class Shell:
    """It has run its prologue, or soon will, and serves one call."""

    def __init__(self, session: Session, recipe: _Recipe) -> None:
        self.recipe = recipe
        with contextlib.ExitStack() as stack:
            self.report = stack.enter_context(session.part(shell_state.Reports).open())
            self.plumbed = Plumbed(session, self.program(""), subprocess.DEVNULL, joins_streams=True)
            stack.callback(self.plumbed.discard)
            self.close = stack.pop_all().close

    def program(self, command: str) -> Program:
        return Program(
            command=command,
            cwd=self.recipe.cwd,
            env=self.recipe.env,
            prologue=self.report.prologue(self.recipe.setting),
            epilogue=shell_state.EPILOGUE,
        )

    def refresh(self) -> bool:
        """Whether it is as good as new. It may have been signalled, or lost its directory or its pipe."""
        child = self.plumbed.child
        try:
            if child.exited or stat_fields(str(child.pid))[:1] not in ([b"S"], [b"R"], [b"D"]):
                return False
            if not os.fstat(self.report.fd).st_nlink:
                return False
            # A pooled sandbox learns its disk limit only when it is claimed.
            resource.prlimit(child.pid, resource.RLIMIT_FSIZE, resource.getrlimit(resource.RLIMIT_FSIZE))
            return os.readlink(f"/proc/{child.pid}/cwd") == real_path(self.recipe.cwd)
        except OSError:
            return False


class Shells:
    """A part of the session."""

    def __init__(self, session: Session) -> None:
        self._session = session
        self._lock = threading.Lock()
        self._spare: Shell | None = None

    def take(self, command: str, cwd: str) -> Shell:
        """A shell that no command has used. The caller closes it."""
        recipe = self._recipe(command, cwd)
        with self._lock:
            spare, self._spare = self._spare, None
        if spare is not None:
            if spare.recipe == recipe and spare.refresh():
                return spare
            spare.close()
        return Shell(self._session, recipe)

    def prepare(self, cwd: str | None = None) -> None:
        """Have a shell ready for the next call, guessing that it will be like the last."""
        with self._lock:
            recipe = self._recipe("", cwd or self._session.cwd)
            if self._spare is not None and self._spare.recipe != recipe:
                self._spare.close()
                self._spare = None
            # That file is the user's code, which must run when the command does.
            if self._spare is None and "BASH_ENV" not in recipe.env:
                self._spare = Shell(self._session, recipe)

    def _recipe(self, command: str, cwd: str) -> _Recipe:
        session = self._session
        setting = shell_state.chaining(command) + shell_state.restoring(session)
        return _Recipe(bash_argv(session), cwd, unattended_environment(session), setting)
