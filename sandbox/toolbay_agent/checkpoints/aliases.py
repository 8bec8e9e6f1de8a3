"""Keeps an ignored directory's fingerprint as it was when only saved files in it have changed.

Without this, `undo` would restore `build/out.js` and then name `build/` as not restored.
"""

import os
from collections.abc import Collection
from typing import Any

from toolbay_agent.checkpoints.extras import ABSENT
from toolbay_agent.checkpoints.fingerprints import same
from toolbay_agent.checkpoints.scan import directories_of
from toolbay_agent.checkpoints.trees import Entry, Reason
from toolbay_agent.session import Session

_MAX_ALIASES = 200

Marks = dict[bytes, Entry]


class Aliases:
    def __init__(self, session: Session) -> None:
        self._record = session.record("checkpoints/aliases", _MAX_ALIASES)

    def add(self, earlier: Marks, marks: Marks, saved_paths: Collection[bytes]) -> None:
        """Alias the current fingerprint of each directory above these paths to its earlier one."""
        for path in {directory for each in saved_paths for directory in directories_of(each + b"/")}:
            present, meant = marks.get(path, ABSENT), earlier.get(path, ABSENT)
            if Reason.IGNORED in (present.size, meant.size):
                self._record.set(os.fsdecode(path), [_encoded(present), _encoded(meant)])

    def apply(self, marks: Marks) -> None:
        for name, pair in self._record.items():
            path, (present, meant) = os.fsencode(name), map(_decoded, pair)
            if same(marks.get(path, ABSENT), present):
                marks[path] = meant
            else:
                self._record.set(name, None)


def _encoded(mark: Entry) -> list[Any]:
    return [mark.size, mark.digest.hex(), mark.uid, int(mark.gid)]


def _decoded(fields: list[Any]) -> Entry:
    return Entry(0, fields[0], bytes.fromhex(fields[1]), *fields[2:])
