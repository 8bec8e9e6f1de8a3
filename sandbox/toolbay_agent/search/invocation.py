"""How ripgrep gets to the directory that it is to search.

Told to start in a subdirectory, ripgrep 14 misapplies those rules of the ignore files above it that hold a
slash. So the walk starts where those files are, with every way barred but the one that leads down.
"""

import os
import re
from collections.abc import Iterator

from toolbay_agent.realpath import repository_of, upwards

_IGNORE_FILES = (".gitignore", ".ignore", ".rgignore")
_PLAIN_PATH = r"[A-Za-z0-9_./@+ -]+"


def way_down(directory: str) -> str:
    """The path to the directory from the highest one whose ignore files count. Empty, or ends in a slash."""
    top = repository_of(directory)
    if top is None:
        ruled = (
            each
            for each in upwards(directory)
            if any(os.path.exists(os.path.join(each, name)) for name in _IGNORE_FILES)
        )
        top = min(ruled, key=len, default=directory)
    way = directory[len(top) :].lstrip("/")
    return f"{way}/" if re.fullmatch(_PLAIN_PATH, way) else ""


def barriers(way: str) -> Iterator[str]:
    """Globs for all that lies beside the way. One for the way itself would override the ignore files."""
    for index, character in enumerate(way):
        passed = escaped(way[:index])
        if character == "/":
            yield f"{passed}?*"
            continue
        yield f"{passed}[!{character}]*"
        if index and way[index - 1] != "/":
            yield passed


def escaped(path: str) -> str:
    """A glob of ripgrep's for exactly this path."""
    return re.sub(r"[][\\*?{},! ]", r"\\\g<0>", path)
