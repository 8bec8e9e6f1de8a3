"""What a patch asks for, in whichever format it came."""

from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from toolbay_agent.errors import ErrorCode, ToolError
from toolbay_agent.rules.access import Access
from toolbay_agent.text.numbering import clipped

LINK_MODE = 0o120000


class HunkLine(NamedTuple):
    mark: str
    """A space, `-` or `+`."""
    text: str
    """With its line end, unless the patch says that it has none."""


@dataclass
class Hunk:
    lines: list[HunkLine] = field(default_factory=list)
    position: int | None = None
    """How many lines of the file the patch says come before it."""
    anchors: list[str] = field(default_factory=list)
    """Lines that come before it, such as its class and then its function."""
    at_end: bool = False
    may_be_cut: bool = False
    """Whether it ends the patch in the middle of a change, with fewer lines than its header says."""

    def side(self, mark: Literal["-", "+"]) -> list[str]:
        """Return the lines before (`-`) or after (`+`) the change."""
        return [line.text for line in self.lines if line.mark in (" ", mark)]

    def add(self, line: str) -> None:
        """Add a line of the patch. An empty one is blank context that lost its space."""
        if not line.startswith("\\"):
            mark, text = (" ", line) if line in ("", "\r") else (line[0], line[1:])
            self.lines.append(HunkLine(mark, text + "\n"))
        elif self.lines:
            self.lines[-1] = self.lines[-1]._replace(text=self.lines[-1].text.removesuffix("\n"))
            self.at_end = True


class BinaryHunk(NamedTuple):
    is_delta: bool
    size: int
    lines: list[str]


@dataclass
class FileChange:
    source: str | None
    """None for a new file."""
    target: str | None
    """None for a deleted file."""
    hunks: list[Hunk] = field(default_factory=list)
    binary: BinaryHunk | None = None
    is_copy: bool = False
    is_rewrite: bool = False
    """Git's `-B`: the old content may live on under another name in the same diff."""
    old_mode: int | None = None
    new_mode: int | None = None
    old_blob: str | None = None
    """Git's name of the old content, or a start of it. Only a patch that git printed has one."""
    prunes: bool = False
    """Whether directories that this change leaves empty go too, as in git."""
    is_git: bool = False
    """Whether it has a `diff --git` header, so that its paths may start at the top of the repository."""

    @property
    def paths(self) -> list[str]:
        return [path for path in (self.source, self.target) if path is not None]

    @property
    def source_access(self) -> Access:
        """What it does with its source."""
        if self.is_copy:
            return Access.READ
        return Access.READ | (Access.WRITE if self.source == self.target else Access.REMOVE)


Batch = list[FileChange]
"""Changes that happen at once, as in one commit: each starts from the files as they were before any."""


def is_hunk_line(line: str) -> bool:
    return line in ("", "\r") or line.startswith((" ", "-", "+", "\\ "))


def invalid(lines: list[str], index: int, problem: str) -> ToolError:
    quoted = f" ({clipped(lines[index])!r})" if index < len(lines) else ""
    return ToolError(ErrorCode.INVALID_PATCH, f"Line {index + 1} of the patch{quoted}: {problem}")
