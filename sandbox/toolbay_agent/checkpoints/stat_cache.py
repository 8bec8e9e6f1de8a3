"""What the last scan saw, so that the next reads only what has changed. Losing it costs only time."""

import contextlib
import json
import operator
import os
from collections.abc import Container
from dataclasses import dataclass
from typing import Any, NamedTuple

from toolbay_agent.realpath_cache import is_settled

UNSETTLED = 0
"""A stamp that no file has."""

_SAVE_AFTER_FILES = 1000

stamp_fields = operator.attrgetter("st_ctime_ns", "st_mtime_ns", "st_size", "st_ino", "st_mode")
"""A stamp is the hash of these. No program can set `st_ctime_ns`, and every write moves it."""


def stamp_of(status: os.stat_result, began_ns: int) -> int:
    return hash(stamp_fields(status)) if is_settled(status, began_ns) else UNSETTLED


class Run(NamedTuple):
    """The files and links of one leaf. Packed, since the agent keeps one for the whole workspace."""

    names: bytes
    """Joined by slashes."""
    stamps: bytes = b""
    """An array, in the order of the names."""
    leaf: bytes = b""


@dataclass(slots=True)
class Folder:
    """One directory, with its entries classified by the ignore rules."""

    stamp: int
    listing: int
    """A hash of all of its names, or of an earlier hash and the names that came and went. Where the same
    names get another hash, as they do in another agent, they are just classified again."""
    is_top: bool
    has_ignore_file: bool
    rules_key: bytes
    tracked_key: int | None
    """None if no pattern matches anything in it, so that git's index does not matter."""
    runs: list[Run]
    directories: list[bytes]
    """The name of one that is ignored but for its tracked files ends in a slash."""
    ignored: list[bytes]
    """The leaves that name what is left out."""


class StatCache:
    def __init__(self, path: str, stored: Container[bytes]) -> None:
        self.folders: dict[bytes, Folder] = {}
        self._path = path
        self._unsaved = 0
        with contextlib.suppress(OSError, ValueError, TypeError), open(path, "rb") as file:
            for line in file:
                directory, *fields = _decoded(json.loads(line))
                folder = Folder(*fields)
                folder.runs = [Run(*run) for run in folder.runs]
                self.folders[directory] = folder
        self._forget_all_but(stored)

    def note_read(self, files: int) -> None:
        self._unsaved += files

    def save_if_due(self) -> None:
        """Save the cache if that would spare a new agent enough work. An outdated copy is still valid."""
        if self._unsaved >= _SAVE_AFTER_FILES:
            self._unsaved = 0
            with contextlib.suppress(OSError):
                with open(f"{self._path}.new", "w", encoding="ascii") as file:
                    for directory, folder in self.folders.items():
                        fields = [directory, *(getattr(folder, name) for name in Folder.__slots__)]
                        file.write(json.dumps(fields, default=_encoded, separators=(",", ":")) + "\n")
                os.replace(file.name, self._path)

    def keep_only(self, live: Container[bytes]) -> None:
        """Drop the cached stamps of all leaves but these, and mark the rest as unsaved."""
        self._forget_all_but(live)
        self._unsaved = sum(len(run.stamps) // 8 for each in self.folders.values() for run in each.runs)

    def _forget_all_but(self, live: Container[bytes]) -> None:
        for directory, folder in list(self.folders.items()):
            if not all(leaf in live for leaf in folder.ignored):
                del self.folders[directory]
            folder.runs = [run if run.leaf in live else Run(run.names) for run in folder.runs]


def _encoded(value: bytes) -> str:
    return value.hex()


def _decoded(value: list[Any]) -> list[Any]:
    return [
        bytes.fromhex(item) if isinstance(item, str) else _decoded(item) if isinstance(item, list) else item
        for item in value
    ]
