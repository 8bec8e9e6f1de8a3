"""Each file's state when the session last read or wrote it, so that no unseen change is overwritten."""

import os
import time

# Not hashlib, which loads OpenSSL and makes the agent several megabytes larger.
from _blake2 import blake2b
from collections.abc import Iterable
from typing import Any, NamedTuple

from toolbay_agent.call import Call
from toolbay_agent.errors import ErrorCode, ToolError
from toolbay_agent.files.safe_open import OpenFile
from toolbay_agent.policy import DEFAULTS, MIB
from toolbay_agent.realpath import is_under
from toolbay_agent.realpath_cache import is_settled
from toolbay_agent.records import Record
from toolbay_agent.session import Session

_MAX_FILES = 20_000


def _open_record(session: Session) -> Record:
    return session.record("files", _MAX_FILES)


class FileState(NamedTuple):
    """A file as it was at one moment. It counts as seen only after `note_seen`."""

    real: str
    entry: dict[str, Any]
    replaces: dict[str, Any] | None


class ReadTracker:
    """One call's access to the record. The caller holds the lock of each file that it names.

    An entry is a hash of the content, and a stamp: inode, size, and the times that any write moves. While a
    stamp is unchanged, reading the next page does not hash again. A file too large to edit is never hashed
    and is checked by its stamp alone, which can mistake a `touch` for a change but never the reverse.
    """

    def __init__(self, call: Call) -> None:
        self._call = call
        self._record = call.session.part(_open_record)
        self._max_hashed_bytes = max(call.session.policy.max_edit_bytes, DEFAULTS.max_edit_bytes)

    def knows(self, real: str) -> bool:
        return self._record.get(real) is not None

    def check(self, real: str, shown: str, content: bytes | None = None) -> None:
        """Refuse a change to an existing file that the session has not seen as it is now."""
        if (entry := self._record.get(real)) is None:
            if self._call.session.policy.require_read:
                raise ToolError(
                    ErrorCode.READ_REQUIRED,
                    f"{shown} exists and this session has not read it. Read it first, then change it.",
                )
            return
        if entry["hash"] is None:
            fresh = entry["stamp"] == _stamp(os.stat(real))
        elif content is not None:
            fresh = entry["hash"] == _hash([content])
        else:
            with OpenFile(real, shown) as file:
                fresh = entry["hash"] == self._hash_file(file)
        if not fresh:
            raise ToolError(
                ErrorCode.STALE_READ,
                f"{shown} has changed since this session last read or wrote it. "
                "Read it again, then repeat the change.",
            )

    def capture(self, real: str, file: OpenFile) -> FileState:
        """Capture a file's state. Call this before reading on, so that a later change counts as unseen."""
        status = file.status
        stamp, noted = _stamp(status), self._record.get(real)
        if status.st_size > self._max_hashed_bytes:
            return FileState(real, {"hash": None, "stamp": stamp}, noted)
        if noted and noted["stamp"] == stamp:
            return FileState(real, noted, noted)
        keeps_stamp = status.st_size > MIB and is_settled(status, time.time_ns())
        return FileState(
            real, {"hash": self._hash_file(file), "stamp": stamp if keeps_stamp else None}, noted
        )

    def note_seen(self, state: FileState) -> None:
        """Record a file as seen, unless another call has recorded a newer state since it was captured."""
        if self._record.get(state.real) == state.replaces:
            self._record.set(state.real, state.entry)

    def note_written(self, real: str, content: bytes | None = None) -> None:
        """Record a write, reading the file if `content` is None. Never fail, since the change is made."""
        if content is not None:
            self._record.set(real, {"hash": _hash([content]), "stamp": None})
            return
        try:
            with OpenFile(real, real) as file:
                self.note_seen(self.capture(real, file))
        except (ToolError, OSError):
            self.forget(real)

    def forget(self, real: str) -> None:
        self._record.set(real, None)

    def forget_tree(self, directory: str) -> None:
        for real, _ in self._record.items():
            if is_under(real, directory):
                self.forget(real)

    def _hash_file(self, file: OpenFile) -> str | None:
        size = file.status.st_size
        return _hash(file.chunks(0, size, self._call.check)) if size <= self._max_hashed_bytes else None


def _hash(chunks: Iterable[bytes]) -> str:
    digest = blake2b(digest_size=16)
    for chunk in chunks:
        digest.update(chunk)
    return digest.hexdigest()


def _stamp(status: os.stat_result) -> list[int]:
    return [status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns]
