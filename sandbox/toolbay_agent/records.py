"""Small persistent maps in the state directory."""

import contextlib
import json
import os
import threading
from typing import Any

from toolbay_agent import mounts
from toolbay_agent.layout import STATE_DIR

_SLACK_LINES = 256
_encode = json.JSONEncoder(separators=(",", ":")).encode


class Record:
    """A map from text to JSON values that outlives the agent.

    A change costs one appended line, `[key, value]`; the file is rewritten when most lines are outdated.
    Memory is authoritative while the agent runs. A full disk or a damaged file never fails a call: the next
    change that can be saved writes everything again.
    """

    def __init__(self, path: str, max_entries: int | None = None) -> None:
        """Load the file. Past `max_entries`, the entry that was set longest ago is evicted."""
        self._path = path
        self._max_entries = max_entries
        self._lock = threading.Lock()
        self._entries: dict[str, Any] = {}
        self._fd: int | None = None
        self._lines = 0
        with contextlib.suppress(OSError), open(path, "rb") as file:
            for line in file:
                with contextlib.suppress(ValueError, TypeError):
                    self._apply(*json.loads(line))

    def get(self, key: str) -> Any:
        """Return the value, or None. Don't change it in place."""
        return self._entries.get(key)

    def items(self) -> list[tuple[str, Any]]:
        """Return the entries in the order in which they were last changed."""
        with self._lock:
            return list(self._entries.items())

    def set(self, key: str, value: Any) -> None:
        """Store a value. None removes the key."""
        with self._lock:
            if self._entries.get(key) != value:
                self._apply(key, value)
                self._save(_line(key, value))

    def open(self) -> None:
        """Make the file now, so that the first change is as cheap as the others."""
        with self._lock:
            self._save(b"")

    def restore(self) -> None:
        """Write the file again if a command has deleted it."""
        with self._lock:
            if (self._entries or self._fd is not None) and not self._has_file():
                self._close()
                self._save(b"")

    def close(self) -> None:
        with self._lock:
            self._close()

    def clear(self) -> None:
        with self._lock:
            self._entries.clear()
            self._close()
            self._save(b"")

    def _has_file(self) -> bool:
        name, fd = mounts.shortcut(self._path, STATE_DIR)
        return os.access(name, os.F_OK, dir_fd=fd)

    def _apply(self, key: str, value: Any) -> None:
        self._entries.pop(key, None)
        if value is not None:
            self._entries[key] = value
        if self._max_entries is not None and len(self._entries) > self._max_entries:
            del self._entries[next(iter(self._entries))]

    def _save(self, line: bytes) -> None:
        try:
            self._lines += 1
            # A thread that acts as another user can append, but can't replace the file.
            is_long = self._lines > 2 * len(self._entries) + _SLACK_LINES
            if self._fd is None or (is_long and os.access(os.path.dirname(self._path), os.W_OK)):
                self._rewrite()
            elif os.write(self._fd, line) < len(line):
                self._close()
        except OSError:
            self._close()

    def _rewrite(self) -> None:
        self._close()
        os.makedirs(os.path.dirname(self._path), exist_ok=True)
        with open(f"{self._path}.new", "wb") as file:
            file.writelines(_line(key, value) for key, value in self._entries.items())
        os.replace(file.name, self._path)
        self._fd = os.open(self._path, os.O_WRONLY | os.O_APPEND)
        self._lines = len(self._entries)

    def _close(self) -> None:
        if self._fd is not None:
            with contextlib.suppress(OSError):
                os.close(self._fd)
            self._fd = None


def _line(key: str, value: Any) -> bytes:
    return _encode([key, value]).encode() + b"\n"
