"""Temporary names beside the user's files, recorded so that none outlives the sandbox agent that made it.

A stop or a kill ends the agent in the middle of a write, and a fork or a snapshot copies that moment. The
next agent removes what the record lists, before it serves a call.
"""

import contextlib
import os
import re
from typing import Self

from toolbay_agent.records import Record
from toolbay_agent.remove_tree import remove

TEMPORARY_NAME = re.compile(r"\.toolbay-[0-9a-f]+\.tmp")

_record: Record | None = None


def recover(record: Record) -> None:
    """Clean up after the last agent, and keep this one's temporary names in the same record."""
    global _record
    for name, place in reversed(record.items()):
        with contextlib.suppress(OSError, TypeError, ValueError):
            if TEMPORARY_NAME.fullmatch(name):
                _clean_up(name, *place)
    # This also opens the file, which a thread that acts as another user could not.
    record.clear()
    _record = record


def _clean_up(name: str, directory: str, original: str | None) -> None:
    path = os.path.join(directory, name)
    if original is None:
        remove(path)
    elif os.path.lexists(path):
        # It may be the only copy of a file that was on its way to a new name.
        is_free = not os.path.lexists(original) and os.path.isdir(os.path.dirname(original))
        kept = os.path.join(directory, f"{os.path.basename(original)}.{name[9:17]}.orig")
        os.rename(path, original if is_free else kept)


class Temporary:
    """One temporary name. Its user removes or renames the file, and then closes this."""

    def __init__(self, name: str | None = None) -> None:
        self.name = name or f".toolbay-{os.urandom(8).hex()}.tmp"

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def place_in(self, directory: str, *, original: str | None = None) -> str:
        """Record that the name is about to be used in this directory and no other, and return its path.

        Pass `original` for a file that is renamed aside: recovery then puts it back.
        """
        if _record:
            _record.set(self.name, [directory, original])
        return os.path.join(directory, self.name)

    def close(self) -> None:
        if _record:
            _record.set(self.name, None)
