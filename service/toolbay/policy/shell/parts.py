"""What the tokenizer finds in a text."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from toolbay.policy.deadline import CannotJudge, Deadline

MAX_DEPTH = 32
MAX_TOKENS = 50_000

_CHARS_PER_TOKEN = 128


class Unreadable(Exception):
    """Bash would refuse the text, or might read it in another way. The message completes "because …"."""


@dataclass
class Redirect:
    descriptor: str
    operator: str
    target: str
    """A file, a descriptor, or the text of a here-document or a here-string."""
    shown: str

    @property
    def is_stdin(self) -> bool:
        return self.operator.startswith("<") if not self.descriptor else not self.descriptor.strip("0")


@dataclass(eq=False)
class Simple:
    """A simple command, or the redirections of a compound one."""

    assignments: list[str] = field(default_factory=list)
    words: list[str] = field(default_factory=list)
    redirects: list[Redirect] = field(default_factory=list)
    shown: str = ""


Token = Simple | str
"""A string is an operator, a reserved word, or `w` for a word that is no part of a command."""


@dataclass
class Parts:
    deadline: Deadline
    depth: int
    home_is_known: bool
    lists: list[list[Token]] = field(default_factory=list)
    """The text's own tokens first, then those of each substitution."""
    assigned: list[str] = field(default_factory=list)
    """Variables that are set in other ways than by `NAME=value`."""
    doubts: list[str] = field(default_factory=list)
    _tokens: int = 0

    def count_token(self, text: str = "") -> None:
        """Count a token against the limit. A long word counts as several, which bounds brace expansion."""
        self.deadline.check()
        self._tokens += 1 + len(text) // _CHARS_PER_TOKEN
        if self._tokens > MAX_TOKENS:
            raise CannotJudge(f"it has more than {MAX_TOKENS} words and operators")

    @contextmanager
    def nested(self) -> Iterator[None]:
        check_depth(self.depth + 1)
        self.depth += 1
        try:
            yield
        finally:
            self.depth -= 1


def check_depth(depth: int) -> None:
    if depth > MAX_DEPTH:
        raise CannotJudge(f"its commands are nested more than {MAX_DEPTH} deep")
