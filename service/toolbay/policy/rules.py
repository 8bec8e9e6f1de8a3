"""A rule, as an operator, a tenant or a session writes it."""

from enum import StrEnum
from typing import Annotated

from pydantic import AfterValidator, Field

from toolbay.core.types import NO_NUL, Input
from toolbay.policy.globs import command_glob, path_glob
from toolbay.policy.patterns import check_pattern

MAX_RULES = 256
"""The most rules that one policy may have."""


class Decision(StrEnum):
    """`allow` runs a call, `deny` refuses it, and `ask` holds it until someone approves it."""

    ALLOW = "allow"
    DENY = "deny"
    ASK = "ask"

    @property
    def strictness(self) -> int:
        return _STRICTNESS[self]


_STRICTNESS = {Decision.ALLOW: 0, Decision.ASK: 1, Decision.DENY: 2}


class RuleSet(StrEnum):
    """Built-in rules. `destructive` asks before commands and calls that destroy work or data."""

    DESTRUCTIVE = "destructive"


def _check_command(pattern: str) -> str:
    if pattern.isspace():
        raise ValueError("a command glob can't be blank: `*` matches every command")
    command_glob(pattern)
    return pattern


def _check_path(pattern: str) -> str:
    path_glob(pattern, "/")
    return pattern


ToolGlob = Annotated[str, Field(min_length=1, max_length=64, pattern=r"^[A-Za-z0-9_.*-]+$")]
ArgumentName = Annotated[str, Field(min_length=1, max_length=64)]
_Glob = Annotated[str, Field(min_length=1, max_length=256, pattern=NO_NUL)]
_Pattern = Annotated[str, Field(min_length=1, max_length=1024), AfterValidator(check_pattern)]


class Rule(Input):
    """Says what happens to the calls that meet all of its conditions."""

    tools: Annotated[list[ToolGlob], Field(min_length=1, max_length=64)] = ["*"]  # noqa: RUF012
    """Names of tools or raw operations, or globs such as `files.*`. By default, all."""
    command: Annotated[_Glob, AfterValidator(_check_command)] | None = None
    """A glob over one simple command, such as `git *`. Each command of a shell line is judged by itself."""
    path: Annotated[_Glob, AfterValidator(_check_path)] | None = None
    """A glob over each file that the call names or meets. One that is not absolute matches at any depth."""
    arguments: Annotated[dict[ArgumentName, _Pattern], Field(max_length=8)] = {}  # noqa: RUF012
    """For each argument, a regular expression to find in it. A value that is no string is seen as JSON."""
    decision: Decision
    """What happens to a call that matches."""
    priority: Annotated[int, Field(ge=-1_000_000, le=1_000_000)] = 0
    """The highest wins. In a tie `deny` beats `ask`, and `ask` beats `allow`."""
    reason: Annotated[str, Field(max_length=500, pattern=NO_NUL)] | None = None
    """Shown to the model and to whoever approves. Say what to do instead."""

    @property
    def rank(self) -> tuple[int, int]:
        """The sort key by which, of two rules that match, the higher wins."""
        return self.priority, self.decision.strictness
