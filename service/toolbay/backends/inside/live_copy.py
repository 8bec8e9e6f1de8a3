"""Copies a sandbox's directory, and prints lines of the bytes done and the total if that takes long."""

import errno
import stat
import time
from collections.abc import Collection

from toolbay.backends.docker.inside.copy_tree import MAX_DEPTH, Level, TreeCopy
from toolbay_agent.disk_usage import TooDeep, walk

_INTERVAL_S = 0.25
_INTERVAL_BYTES = 32 * 1024 * 1024
_BLOCK_BYTES = 512


class _LiveCopy(TreeCopy):
    """Leaves out an entry that goes during the copy. An older sandbox agent can't stop its processes."""

    def _copy_entry(self, level: Level, name: str, top: int) -> Level | None:
        try:
            return super()._copy_entry(level, name, top)
        except FileNotFoundError:
            return None


class _Meter:
    def __init__(self, source: str) -> None:
        self._source = source
        self._done = 0
        self._total: int | None = None
        """Measured for the first line, so a short copy walks the tree only once."""
        self._next_at = time.monotonic() + _INTERVAL_S
        self._next_bytes = _INTERVAL_BYTES

    def add(self, size: int) -> None:
        self._done += size
        if self._done >= self._next_bytes or time.monotonic() >= self._next_at:
            if self._total is None:
                self._total = _data_bytes(self._source)
            print(self._done, max(self._done, self._total), flush=True)
            self._next_at, self._next_bytes = time.monotonic() + _INTERVAL_S, self._done + _INTERVAL_BYTES

    def finish(self) -> None:
        if self._total is not None:
            print(self._done, self._done, flush=True)


def copy_with_progress(source: str, target: str, skipped: Collection[str] = ()) -> None:
    """Make `target`, which exists, an exact copy of `source`. Raises OSError."""
    meter = _Meter(source)
    _LiveCopy(meter.add, skipped).run(source, target)
    meter.finish()


def _data_bytes(top: str) -> int:
    """Add up what a copy has to read: no holes, and each hard-linked file once."""
    total, linked = 0, {}
    try:
        for found in walk(top, (), MAX_DEPTH):
            if stat.S_ISREG(found.st_mode):
                size = min(found.st_size, found.st_blocks * _BLOCK_BYTES)
                if found.st_nlink > 1:
                    linked[found.st_dev, found.st_ino] = size
                else:
                    total += size
    except TooDeep:
        raise OSError(errno.ELOOP, f"Directories are nested over {MAX_DEPTH} deep") from None
    return total + sum(linked.values())
