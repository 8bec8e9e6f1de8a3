"""Takes a call apart into what is judged by itself: each command, each path, or the call as a whole."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

from toolbay.policy.deadline import CannotJudge, Deadline, refuse_if_hurried
from toolbay.policy.globs import is_known, readable, unmarked
from toolbay.policy.masking import NO_SECRETS
from toolbay.policy.paths import PathResolver, absolute
from toolbay.policy.shell.commands import Command, Redirection, Script
from toolbay.policy.shell.parser import MAX_INPUT_CHARS, read_argv, read_input, read_line
from toolbay.policy.shell.parts import MAX_TOKENS
from toolbay_agent.definition import PATH_ARGUMENTS
from toolbay_agent.errors import ToolError
from toolbay_agent.patches.parser import touched_paths
from toolbay_agent.rules.access import Access
from toolbay_agent.text.masking import Masker

MAX_PATCH_CHARS = 8 * 1024 * 1024

_MAX_SHOWN_CHARS = 200
# Complete lines, with nothing that a prompt would edit, complete or take from its history.
_WHOLE_LINES = re.compile(r"[^\x00-\x09\x0b\x0c\x0e-\x1f\x7f!]*(?<!\\)[\r\n]")


@dataclass(frozen=True)
class Action:
    tool: str
    """A tool's name, or a raw operation's."""
    arguments: Mapping[str, Any]
    """Already validated. An `input` may be text or bytes."""
    cwd: str
    home: str
    is_custom: bool = False
    """Whether the tool is the operator's, whose arguments may mean anything."""
    access: Access = Access.NONE
    """What the tool does with the paths that it is given."""
    walk: Access = Access.NONE
    """What it does with the files that it finds under those paths."""
    masker: Masker = NO_SECRETS
    """For the parts of the call that a verdict quotes."""


@dataclass(frozen=True)
class Subject:
    label: str
    """Names the subject at the start of a sentence."""
    command: Command | None = None
    redirection: Redirection | None = None
    find_paths: Callable[[], list[str]] = list
    needs_allowing: bool = True

    @cached_property
    def paths(self) -> list[str]:
        """Absolute and normalised. For a command, whatever its arguments would mean if they were paths."""
        return self.find_paths()

    @property
    def doubt(self) -> str:
        return (self.command and self.command.doubt) or "part of it is only known when it runs"


class Subjects:
    """The parts of one call. Parses nothing until it is asked, and nothing twice."""

    def __init__(self, action: Action, deadline: Deadline) -> None:
        if action.is_custom:
            given = ((name, action.arguments.get(name)) for name in ("command", "path"))
            action = replace(action, arguments={name: text for name, text in given if isinstance(text, str)})
        self._action = action
        self._deadline = deadline
        self._given_cwd = self._text("cwd")
        self._cwd = absolute(self._given_cwd or ".", unmarked(action.cwd), action.home)
        self._by_access: dict[Access, list[Subject]] = {}
        self._runs_commands = "command" in action.arguments or "argv" in action.arguments
        self.has_input = "input" in action.arguments
        self.whole = Subject(f"This `{action.tool}` call")

    def named(self, *, with_paths: bool) -> list[Subject]:
        """List what the call says that it will run or touch, or else the call as a whole."""
        subjects = [*(self._run if self._runs_commands else ()), *(self._paths if with_paths else ())]
        if self._action.is_custom or not any(subject.needs_allowing for subject in subjects):
            # A line such as `x=1` is still a call, which no rule on a command has allowed.
            subjects.append(self.whole)
        if with_paths and self._given_cwd:
            label = f"Working in {self._quoted(self._cwd)}"
            subjects.append(Subject(label, find_paths=[self._cwd].copy, needs_allowing=False))
        return subjects

    def typed_line(self) -> list[Subject]:
        """List the commands of the input, if the call runs nothing else and its input is whole lines."""
        if self._script.commands or not 0 < self._input_size <= MAX_INPUT_CHARS:
            return []
        text = self._text("input") or ""
        if not _WHOLE_LINES.fullmatch(text):
            return []
        subjects = self._subjects_of(read_line(text.replace("\r", "\n"), self._deadline))
        return subjects if any(subject.needs_allowing for subject in subjects) else []

    @cached_property
    def suspected(self) -> list[Subject]:
        """What the call's input would run, if it went to a shell."""
        script = self._script
        may_reach_shell = script.reads_code or not script.commands
        may_reach_shell |= not all(is_known(command.program) for command in script.commands)
        if not self._input_size or (self._input_size > MAX_INPUT_CHARS and not may_reach_shell):
            return []
        subjects = self._subjects_of(read_input(self._text("input") or "", self._deadline))
        return subjects if may_reach_shell else [replace(subject, find_paths=list) for subject in subjects]

    @property
    def _input_size(self) -> int:
        return len(self._action.arguments.get("input") or "")

    @cached_property
    def _script(self) -> Script:
        script = Script()
        if line := self._text("command"):
            script = read_line(line, self._deadline)
        if argv := self._action.arguments.get("argv"):
            script += read_argv([unmarked(word) for word in argv], self._deadline)
        if script.reads_code and (code := self._text("input")):
            script += read_line(code, self._deadline)
        if env := self._action.arguments.get("env"):
            if len(env) * len(script.commands) > MAX_TOKENS:
                raise CannotJudge("it has too many variables for so many commands")
            given = tuple(unmarked(f"{name}={value}") for name, value in env.items())
            script.commands = [replace(one, assignments=given + one.assignments) for one in script.commands]
        return script

    @cached_property
    def _run(self) -> list[Subject]:
        return self._subjects_of(self._script)

    @cached_property
    def _paths(self) -> list[Subject]:
        names = [name for argument in PATH_ARGUMENTS if (name := self._text(argument))]
        access, walk = self._action.access, self._action.walk
        # With no path, a walk covers the directory where paths start. One that does more with what it meets
        # than with the path that it is given, as a checkout does, works elsewhere.
        if not names and walk and (not access or walk in access):
            names = ["."]
        if patch := self._text("patch"):
            names += _patched_paths(patch, Access.ALL)
        return self._on_paths(names)

    def paths_for(self, access: Access) -> list[Subject]:
        """List the paths that the call names for this kind of access."""
        if access not in self._by_access:
            arguments = (each for each in PATH_ARGUMENTS if each != "destination" or access is Access.WRITE)
            names = [name for argument in arguments if (name := self._text(argument))]
            self._by_access[access] = self._on_paths(
                names + _patched_paths(self._text("patch") or "", access)
            )
        return self._by_access[access]

    def _on_paths(self, names: list[str]) -> list[Subject]:
        paths = dict.fromkeys(absolute(name, self._cwd, self._action.home) for name in names)
        return [
            Subject(f"`{self._action.tool}` on {self._quoted(path)}", find_paths=[path].copy)
            for path in paths
        ]

    def _subjects_of(self, script: Script) -> list[Subject]:
        resolver = PathResolver(script.commands, self._cwd, self._action.home, self._deadline)
        commands = [
            Subject(
                f"The command {self._quoted(command.shown)}",
                command=command,
                find_paths=partial(resolver.of_arguments, command),
                needs_allowing=command.needs_allowing,
            )
            for command in dict.fromkeys(script.commands)
        ]
        redirections = [
            Subject(
                f"The redirection {self._quoted(redirection.shown)}",
                redirection=redirection,
                find_paths=partial(resolver.of_name, redirection.target),
                needs_allowing=redirection.needs_allowing,
            )
            for redirection in dict.fromkeys(script.redirections)
        ]
        return commands + redirections

    def _quoted(self, text: str) -> str:
        text = readable(text[: _MAX_SHOWN_CHARS + 1].strip())
        if len(text) <= _MAX_SHOWN_CHARS:
            return f"`{text}`"
        return f"`{self._action.masker.cut_text(text[:_MAX_SHOWN_CHARS])}…`"

    def _text(self, name: str) -> str | None:
        value = self._action.arguments.get(name)
        if isinstance(value, bytes):
            value = value.decode(errors="replace")
        return unmarked(value) if isinstance(value, str) else None


def _patched_paths(patch: str, access: Access) -> list[str]:
    if len(patch) > MAX_PATCH_CHARS:
        raise CannotJudge(f"the patch has more than {MAX_PATCH_CHARS} characters")
    if patch:
        refuse_if_hurried()
    try:
        return [unmarked(path) for path in touched_paths(patch, access)]
    except ToolError:
        return []  # The tool refuses it with the same parser, and says what is wrong.
