"""Lists a directory, and sorts its names by the ignore rules. A subdirectory's name ends in a slash."""

import os
import re
import stat
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass, field

from toolbay_agent.checkpoints.ignore_rules import Rules
from toolbay_agent.checkpoints.stat_cache import Folder
from toolbay_agent.checkpoints.store import Store
from toolbay_agent.checkpoints.trees import entries_in

_SKIPPED_NAMES = re.compile(rb"\.git/?|\.toolbay-[0-9a-f]+\.tmp")
"""Git's own files, and the temporary files of writes in progress."""


@dataclass
class Listing:
    files: list[bytes] = field(default_factory=list)
    directories: list[bytes] = field(default_factory=list)
    """As in a Folder: only the name of one that is ignored but for its tracked files keeps its slash."""
    ignored: list[bytes] = field(default_factory=list)
    tracked_key: int | None = None

    @classmethod
    def of(cls, folder: Folder, store: Store, *, without: Collection[bytes]) -> "Listing":
        files = b"/".join([run.names for run in folder.runs]).split(b"/") if folder.runs else []
        return cls(
            [name for name in files if name not in without],
            [name for name in folder.directories if name.removesuffix(b"/") not in without],
            [name for name in entries_in(store, folder.ignored) if name not in without],
            folder.tracked_key,
        )

    def add(self, names: Iterable[bytes], path: bytes, rules: Rules, check: Callable[[], None]) -> None:
        for index, name in enumerate(names):
            if index % 1024 == 0:
                check()
            if _SKIPPED_NAMES.fullmatch(name):
                continue
            if matches := rules.match(path, name):
                self.tracked_key = rules.tracked_key()
            if matches and not rules.tracks(path, name):
                self.ignored.append(name.removesuffix(b"/"))
            elif name.endswith(b"/"):
                self.directories.append(name if matches else name[:-1])
            else:
                self.files.append(name)
        self.files.sort()
        self.directories.sort(key=lambda name: name.removesuffix(b"/") + b"/")


def names_in(fd: int) -> frozenset[str]:
    with os.scandir(fd) as entries:
        return frozenset(
            [each.name + "/" if each.is_dir(follow_symlinks=False) else each.name for each in entries]
        )


def names_among(names: Iterable[bytes], fd: int) -> frozenset[bytes]:
    """List those of these names that the directory has."""
    found = []
    for name in names:
        try:
            found.append(name + b"/" if stat.S_ISDIR(os.lstat(name, dir_fd=fd).st_mode) else name)
        except FileNotFoundError:
            continue
    return frozenset(found)
