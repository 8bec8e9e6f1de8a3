"""Finds the links to directories that a search did not follow. Even ripgrep's log does not name those."""

import contextlib
import os
import time
from collections.abc import Collection, Iterator

from toolbay_agent.search.scope import Scope


def directory_links(scope: Scope, ignored: Collection[bytes], deadline: float) -> Iterator[bytes]:
    """Yield those that could hide a file in scope. `ignored` is what ripgrep left out by name."""
    top, pending = os.fsencode(f"{scope.directory}/"), [b""]
    while pending and time.monotonic() < deadline:
        folder = pending.pop()
        with contextlib.suppress(OSError), os.scandir(top + folder) as entries:
            for path, is_link in [
                (folder + each.name, each.is_symlink()) for each in entries if _is_directory(each)
            ]:
                if path not in ignored and scope.reaches_into(path):
                    if is_link:
                        yield path
                    else:
                        pending.append(path + b"/")


def _is_directory(entry: os.DirEntry[bytes]) -> bool:
    try:
        return entry.is_dir()
    except OSError:
        return False  # A loop of links, or one that leads where we may not look.
