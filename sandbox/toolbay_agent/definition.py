"""What a tool and an operation are. Routes, schemas and validation are all derived from these."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from enum import StrEnum
from typing import TYPE_CHECKING, Any, Generic, TypeVar

from toolbay_agent.errors import ToolError
from toolbay_agent.rules.access import Access
from toolbay_agent.schema import Arguments, Data

if TYPE_CHECKING:
    from toolbay_agent.call import Call
    from toolbay_agent.policy import Limits

MAX_PATH_CHARS = 4096
PATH = {"min_length": 1, "max_length": MAX_PATH_CHARS}
"""Field metadata for a path argument."""

_USUAL_TIME_LIMIT_MS = 120_000
_OPERATION_TIME_LIMIT_MS = 900_000


class Risk(StrEnum):
    """The most that a tool can do. A caller needs the right of the same name."""

    READ = "read"
    WRITE = "write"
    SHELL = "shell"


A = TypeVar("A", bound=Arguments)
D = TypeVar("D", bound=Data)


@dataclass(frozen=True)
class Outcome(Generic[D]):
    """What a tool has to say. To fail with no data, raise ToolError instead."""

    output: str
    """Stands alone for the model: the result, any error, any cut, and what to do next."""
    data: D | None = None
    truncated: bool = False
    error: ToolError | None = None


@dataclass(frozen=True, kw_only=True)
class Tool(Generic[A, D]):
    """Something that a model calls. It is held to the path policy and the output limits."""

    name: str
    summary: str
    """A few words, such as "Read a file"."""
    description: str
    """Written for the model."""
    risk: Risk
    arguments: type[A]
    data: type[D]
    example: Mapping[str, Any]
    """Typical arguments."""
    run: Callable[[A, "Call"], Outcome[D]]
    access: Access = Access.NONE
    """What it does with the paths that a call names. Rules on the tools that do the same hold for it too."""
    walk: Access = Access.NONE
    """The same for the files that it meets under a directory."""
    runs_commands_if_granted: bool = False
    """Whether it runs commands of its own for a caller whose grant has `may_run_commands`."""
    untrusted: bool = True
    """Whether a successful result can hold a sandbox's text or file names."""
    repeats_calls: bool = False
    """Whether its result shows what other calls held, and so depends on what its caller may see."""
    is_rescue: bool = False
    """Whether it gets files out or frees space, and so runs even when the journal is full."""
    time_limit_ms: Callable[[A, "Limits"], int] = lambda arguments, limits: _USUAL_TIME_LIMIT_MS
    """How long a call may take. Soon after, the service cancels it."""


@dataclass(frozen=True, kw_only=True)
class Operation(Generic[A, D]):
    """Something that a program calls: exact, never truncated, and outside the path policy."""

    name: str
    """`module.attribute` under `toolbay_agent.raw`, which is how the agent finds it."""
    arguments: type[A]
    data: type[D]
    run: Callable[[A, "Call"], D]
    access: Access = Access.NONE
    """As for a tool."""
    walk: Access = Access.NONE
    risk: Risk | None = None
    """Set if the right of this name is what it needs, in place of `raw`."""
    is_rescue: bool = False
    """Whether it gets files out or frees space, and so runs even when the journal is full."""
    time_limit_ms: Callable[[A, "Limits"], int] = lambda arguments, limits: _OPERATION_TIME_LIMIT_MS
    """How long it may take, unless it streams live."""
