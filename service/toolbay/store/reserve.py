"""Keeps room in the data directory, so that things can still be deleted once it has filled."""

import contextlib
import os
import shutil
import sqlite3
from enum import IntEnum
from pathlib import Path

RESERVE_FILE = "reserve"

_MAX_RESERVE_BYTES = 16 * 1024 * 1024
_LEAST_GROWTH_PAGES = 64


class Room(IntEnum):
    """What the store has space for."""

    DELETIONS = 0
    DOWNLOADS = 1
    """Also the small calls that get work out of a sandbox."""
    EVERYTHING = 2


class Reserve:
    """A placeholder file that is released when the disk is nearly full. Used on the store's thread."""

    def __init__(self, database_path: Path) -> None:
        self.is_tight = False
        """Whether the reserve has been released."""
        self._database_path = database_path
        self._path = database_path.with_name(RESERVE_FILE)

    def review(self, driver: sqlite3.Connection) -> Room:
        """Allocate or release the reserve, and cap the database's growth, by the space that is free now."""

        def pragma(text: str) -> int:
            return int(driver.execute(f"PRAGMA {text}").fetchone()[0])

        page_bytes, pages = pragma("page_size"), pragma("page_count")
        # These pages are in the log alone, and the next checkpoint needs space for them.
        pending = max(pages * page_bytes - self._database_path.stat().st_size, 0)
        disk = shutil.disk_usage(self._path.parent)
        size = min(disk.total // 8, _MAX_RESERVE_BYTES)
        reserved = self._path.stat().st_size if self._path.exists() else 0
        self.is_tight = disk.free + reserved - pending < 3 * size
        if not self.is_tight and reserved < size:
            self._allocate(size)
        elif self.is_tight:
            self._path.unlink(missing_ok=True)
            if self._free_bytes() > pending:
                pragma("wal_checkpoint(TRUNCATE)")
                pending = 0
        free = self._free_bytes() - pending
        # A transaction that fails at this cap leaves room for the next, which a full disk would not.
        pragma(f"max_page_count = {pages + max(free // 4 // page_bytes, _LEAST_GROWTH_PAGES)}")
        if free < size // 2:
            return Room.DELETIONS
        # The file never shrinks, but the pages of deleted journals are used again.
        is_full = self.is_tight and pragma("freelist_count") * page_bytes < size
        return Room.DOWNLOADS if is_full else Room.EVERYTHING

    def _free_bytes(self) -> int:
        return shutil.disk_usage(self._path.parent).free

    def _allocate(self, size: int) -> None:
        # macOS has no such call, and some file systems refuse it. The cap on growth applies there too.
        with contextlib.suppress(OSError, AttributeError), self._path.open("wb") as file:
            os.posix_fallocate(file.fileno(), 0, size)
