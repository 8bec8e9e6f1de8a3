"""Runs git so that it runs nothing else, unless `with_commands` asks for that.

A caller who may write files but not run commands can reach this, and git's configuration can name
commands. So git gets none of the session's variables and no global or system configuration. Commands that
touch only refs read the repository's configuration, with hooks and transports off. Commands that touch
files, where filters would run, never see that configuration at all.
"""

import contextlib
import os
import re
import tempfile
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

from toolbay_agent.call import Call
from toolbay_agent.errors import ErrorCode, ToolError
from toolbay_agent.policy import KIB, MIB
from toolbay_agent.processes.capture import capture
from toolbay_agent.processes.launch import base_environment, command_environment
from toolbay_agent.session import Session

_ENVIRONMENT = {
    "LC_ALL": "C",
    "GIT_ALLOW_PROTOCOL": "",
    "GIT_NO_LAZY_FETCH": "1",
    "GIT_TERMINAL_PROMPT": "0",
    "GIT_OPTIONAL_LOCKS": "0",
    "GIT_LITERAL_PATHSPECS": "1",
}
_NO_USER_CONFIG = {"GIT_CONFIG_NOSYSTEM": "1", "GIT_CONFIG_GLOBAL": os.devnull}
_CONFIG_VARIABLES = ("HOME", "XDG_CONFIG_HOME", "GIT_CONFIG_")
_REPO_VARIABLES = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_COMMON_DIR", "GIT_OBJECT_DIRECTORY")
_OVERRIDES = (
    f"core.hooksPath={os.devnull}",
    "core.fsmonitor=",
    "submodule.recurse=false",
    "safe.bareRepository=explicit",
    # The check of ownership guards against the commands that are switched off here.
    "safe.directory=*",
    *(f"hook.{event}.enabled=false" for event in ("reference-transaction", "post-index-change")),
)
_HARMLESS_SETTING = re.compile(
    r"core\.(repositoryformatversion|filemode|symlinks|ignorecase|autocrlf|eol|sparsecheckout(cone)?)"
    r"|extensions\.(objectformat|refstorage)"
)
_SHARED_ENTRIES = ("objects", "refs", "packed-refs", "reftable", "info", "shallow")
_MAX_OUTPUT_BYTES = 4 * MIB
_MAX_STDERR_BYTES = 4 * KIB


class Reply(NamedTuple):
    ok: bool
    output: str
    failure: str


@dataclass(frozen=True)
class Git:
    call: Call
    deadline: float
    cwd: str = "/"
    env: Mapping[str, str] = field(default_factory=dict)
    settings: Mapping[str, str] = field(default_factory=dict)
    """Settings that override every configuration file."""
    user_env: Mapping[str, str] = field(default_factory=_NO_USER_CONFIG.copy)

    def at(self, git_dir: str, work_tree: str | None = None) -> "Git":
        """Return a Git for one repository, whatever its configuration says of where its files are."""
        env = {"GIT_DIR": git_dir} | ({"GIT_WORK_TREE": work_tree} if work_tree else {})
        git = replace(self, cwd=work_tree or git_dir, env=env, settings={})
        # A newer git also takes hooks from its configuration, each under a name of its own.
        keys = git.attempt("config", "-z", "--name-only", "--get-regexp", r"^hook\..*\.event$").output
        hooks = {key.removesuffix("event") for key in keys.split("\0") if key}
        return replace(git, settings={f"{hook}enabled": "false" for hook in hooks})

    def with_commands(self) -> "Git":
        """Return a Git with the variables and configuration that it has in `bash`, so that filters run."""
        assert self.call.grant.may_run_commands
        return replace(self, user_env=user_environment(self.call.session))

    @cached_property
    def configuration(self) -> dict[str, str]:
        """Each setting as git has it in `bash`. Reading them runs nothing."""
        given = user_environment(self.call.session).items()
        env = {name: value for name, value in given if name.startswith(_CONFIG_VARIABLES)}
        listed = replace(self, user_env=env).records("config", "-z", "--list", overrides=())
        return {
            key: value if has else "true" for key, has, value in (each.partition("\n") for each in listed)
        }

    def expanded(self, path: str) -> str:
        """Expand the `~` in a path from the configuration."""
        return self.call.session.paths().absolute(path) if path.startswith("~/") else path

    @contextlib.contextmanager
    def for_files(self, common_dir: str) -> Iterator["Git"]:
        """Yield a Git for commands that read or write a worktree's files.

        They get a stand-in for the repository, with its objects and refs and a few plain settings.
        Overriding each filter instead would race with a change to an included configuration file.
        """
        plain = {
            key: value
            for key, value in self.configuration.items()
            if _HARMLESS_SETTING.fullmatch(key) and re.fullmatch(r"[\w-]+", value)
        }
        folder = user_environment(self.call.session).get("XDG_CONFIG_HOME") or "~/.config"
        patterns = {
            f"core.{key}": self.expanded(self.configuration.get(f"core.{key}", f"{folder}/git/{name}"))
            for key, name in (("attributesfile", "attributes"), ("excludesfile", "ignore"))
        }
        with _scratch_directory(self.call.session) as stand_in:
            for name in _SHARED_ENTRIES:
                os.symlink(os.path.join(common_dir, name), os.path.join(stand_in, name))
            with open(os.path.join(stand_in, "config"), "w", encoding="utf-8") as file:
                file.writelines(
                    "[{}]\n{} = {}\n".format(*key.split("."), value) for key, value in plain.items()
                )
            yield replace(
                self, env={**self.env, "GIT_COMMON_DIR": stand_in}, settings={**self.settings, **patterns}
            )

    def run(self, *arguments: str) -> str:
        """Run a command that must succeed, and return its output without the last newline."""
        return self._checked(arguments[0], self.attempt(*arguments))

    def attempt(self, *arguments: str) -> Reply:
        failure, output = bytearray(), bytearray()
        for chunk in self._chunks(arguments, failure):
            output += chunk
            if len(output) > _MAX_OUTPUT_BYTES:
                raise ToolError(ErrorCode.TOO_LARGE, f"git {arguments[0]} printed too much.")
        return Reply(not failure, os.fsdecode(bytes(output)).removesuffix("\n"), _text(failure))

    def records(
        self, *arguments: str, end: bytes = b"\0", overrides: Sequence[str] = _OVERRIDES
    ) -> Iterator[str]:
        """Run a command that must succeed, and yield the records of its output, however long."""
        failure, rest = bytearray(), b""
        for chunk in self._chunks(arguments, failure, overrides):
            *records, rest = (rest + chunk).split(end)
            rest = rest[:_MAX_OUTPUT_BYTES]
            yield from map(os.fsdecode, records)
        self._checked(arguments[0], Reply(not failure, "", _text(failure)))
        if rest:
            yield os.fsdecode(rest)

    def _chunks(
        self, arguments: tuple[str, ...], failure: bytearray, overrides: Sequence[str] = _OVERRIDES
    ) -> Iterator[bytes]:
        """Run git and yield its output. `failure` stays empty if it succeeds."""
        program, path = _find_git(self.call.session)
        argv = [program, "--no-pager", *(part for each in overrides for part in ("-c", each)), *arguments]
        env = {"PATH": path, **self.user_env, **_ENVIRONMENT, **self.env}
        count = int(given) if (given := env.get("GIT_CONFIG_COUNT", "")).isdecimal() else 0
        for index, (key, value) in enumerate(self.settings.items(), count):
            env |= {f"GIT_CONFIG_KEY_{index}": key, f"GIT_CONFIG_VALUE_{index}": value}
        env["GIT_CONFIG_COUNT"] = str(count + len(self.settings))
        tail = bytearray()

        def on_stderr(data: bytes) -> None:
            tail.extend(data)
            del tail[:-_MAX_STDERR_BYTES]

        with capture(self.call, argv, cwd=self.cwd, env=env, deadline=self.deadline) as running:
            yield from running.chunks(on_stderr)
            if running.timed_out:
                raise ToolError(ErrorCode.TIMEOUT, f"git {arguments[0]} did not finish in time.")
            if running.child.signal is not None:
                raise ToolError(ErrorCode.COMMAND_FAILED, f"git {arguments[0]} was killed.")
            if running.child.exit_code:
                failure += tail or f"exit code {running.child.exit_code}".encode()

    def _checked(self, command: str, reply: Reply) -> str:
        if reply.ok:
            return reply.output
        code = ErrorCode.NO_SPACE if "No space left" in reply.failure else ErrorCode.COMMAND_FAILED
        raise ToolError(code, f"git {command} failed: {reply.failure}")

    def for_cleanup(self, timeout_s: float) -> "Git":
        """Return a Git for clean-up, which goes on after the call was cancelled or its time ran out."""
        call = Call(self.call.id, self.call.session, lambda data: None, grant=self.call.grant)
        return replace(self, call=call, deadline=time.monotonic() + timeout_s)


def user_environment(session: Session) -> dict[str, str]:
    """Return a command's variables, without those that would lead git to another repository."""
    return {
        name: value for name, value in command_environment(session).items() if name not in _REPO_VARIABLES
    }


def program_directories(session: Session) -> list[str]:
    """Return the real directories of the image's PATH."""
    entries = base_environment(session)["PATH"].split(":")
    return list(dict.fromkeys(os.path.realpath(entry) for entry in entries if os.path.isabs(entry)))


def _find_git(session: Session) -> tuple[str, str]:
    """Find git, and a PATH for it, in the directories where the file tools can't plant a program."""
    paths = session.paths()

    def is_exposed(real: str) -> bool:
        return paths.denial(real) is None and (os.access(real, os.W_OK) or not os.path.exists(real))

    directories = [each for each in program_directories(session) if not is_exposed(each)]
    for directory in directories:
        program = os.path.join(directory, "git")
        real = os.path.realpath(program)
        runs = os.path.isfile(real) and os.access(real, os.X_OK)
        if runs and not is_exposed(real) and not is_exposed(os.path.dirname(real)):
            return program, ":".join(directories)
    raise ToolError(
        ErrorCode.MISSING_PROGRAM,
        "worktree needs git, and this image has none on its PATH where the file tools can't replace it. "
        "Use an image with git.",
    )


def _scratch_directory(session: Session) -> "tempfile.TemporaryDirectory[str]":
    """Make a temporary directory out of the file tools' reach. A full disk must not block a removal."""
    try:
        os.makedirs(session.state_dir, exist_ok=True)
        if os.statvfs(session.state_dir).f_bavail > len(_SHARED_ENTRIES):
            return tempfile.TemporaryDirectory(prefix="git-", dir=session.state_dir)
    except OSError:
        pass
    return tempfile.TemporaryDirectory(prefix=".toolbay-git-", dir="/dev/shm")


def _text(failure: bytearray) -> str:
    return failure.decode(errors="replace").strip()
