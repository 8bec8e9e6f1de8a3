"""The progress and the result of a copy."""

from collections.abc import Callable
from dataclasses import dataclass


@dataclass(frozen=True)
class Progress:
    done_bytes: int
    """It starts from zero again if the copy is retried, and for the second copy of a fork."""
    total_bytes: int | None
    """None while it is not known, as in the download of a directory."""


OnProgress = Callable[[Progress], object]


@dataclass(frozen=True)
class Copied:
    path: str
    """Where the copy is."""
    files: int
    """How many files, links and directories were copied."""
    size_bytes: int
    """The size of the files."""
    skipped: tuple[str, ...] = ()
    """What was left out: devices, pipes and sockets, and in a download, links that lead out of it."""
