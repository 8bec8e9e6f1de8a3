"""The store as a file in the data directory."""

import asyncio
import contextlib
import logging
import sqlite3
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar, cast

from sqlalchemy import URL, Connection, create_engine, event
from sqlalchemy.exc import DBAPIError, OperationalError

from toolbay.store.database import Database
from toolbay.store.reserve import Reserve
from toolbay.store.statements import Transaction

DATABASE_FILE = "toolbay.db"

logger = logging.getLogger(__name__)

T = TypeVar("T")

_QUICK_PER_CHECKPOINT = 256
_STALL_S = 0.02
_BACKOFF_S = 1.0
_HAS_WAITED_S = 4
_MODE = "PRAGMA busy_timeout={}; PRAGMA wal_autocheckpoint={}; PRAGMA synchronous={}; PRAGMA secure_delete={}"
_ON_THE_LOOP = _MODE.format(0, 0, "NORMAL", "ON")
_ON_THE_THREAD = _MODE.format(5000, 1000, "NORMAL", "ON")
_SYNCED = _MODE.format(5000, 1000, "FULL", "ON")
# Overwriting what is deleted would take as much space in the log as it frees.
_SHORT_OF_SPACE = _MODE.format(5000, 0, "FULL", "FAST")


class SqliteDatabase(Database):
    """SQLite. A small transaction is quicker than its handover to the thread, so it runs on the event loop if
    it won't have to wait: not for the thread, a lock, a checkpoint or a disk that has just been slow.
    """

    _raw: sqlite3.Connection

    def __init__(self, data_dir: Path) -> None:
        self._path = data_dir / DATABASE_FILE
        engine = create_engine(URL.create("sqlite", database=str(self._path)), hide_parameters=True)
        event.listen(engine, "connect", _set_up)
        event.listen(engine, "begin", lambda connection: connection.exec_driver_sql(self._begin))
        super().__init__(engine, str(self._path))
        self._begin = "BEGIN"
        self._mode: str | None = None
        self._quick_count = 0
        self._quick_from = 0.0
        self._reserve = Reserve(self._path)

    async def open(self) -> str:
        self._path.touch(mode=0o600)
        instance = await super().open()
        await self._update_room()
        return instance

    def try_now(self, work: Callable[[Transaction], T]) -> tuple[T] | None:
        began = time.monotonic()
        if self._queued or self._connection is None or self._reserve.is_tight or began < self._quick_from:
            return None
        driver = self._driver(_ON_THE_LOOP)
        try:
            with driver:
                driver.execute("BEGIN")
                result = work(self._transaction(self._connection))
        except sqlite3.Error:
            return None
        if (ended := time.monotonic()) - began > _STALL_S:
            self._quick_from = ended + _BACKOFF_S
        self._quick_count += 1
        if self._quick_count % _QUICK_PER_CHECKPOINT == 0:
            self._submit(self._checkpoint)
        return (result,)

    def _transaction(self, connection: Connection) -> Transaction:
        return Transaction(connection, self._raw.execute)

    def _is_outage(self, error: DBAPIError) -> bool:
        return isinstance(error, OperationalError)

    async def _update_room(self) -> None:
        await asyncio.shield(self._submit(self._review))

    def _transact(self, work: Callable[[Connection], T], is_synced: bool) -> T:
        began = time.monotonic()
        try:
            return self._attempt(work, is_synced, "BEGIN")
        except OperationalError as error:
            code = getattr(error.orig, "sqlite_errorcode", 0) & 0xFF
            if code in (sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR):
                self._review()
            elif code != sqlite3.SQLITE_BUSY or time.monotonic() - began > _HAS_WAITED_S:
                raise
        # SQLite waits for another's lock only in a transaction that has not read yet.
        return self._attempt(work, is_synced, "BEGIN IMMEDIATE")

    def _attempt(self, work: Callable[[Connection], T], is_synced: bool, begin: str) -> T:
        is_tight = self._reserve.is_tight
        self._driver(_SHORT_OF_SPACE if is_tight else _SYNCED if is_synced else _ON_THE_THREAD)
        self._begin = begin
        try:
            return super()._transact(work, is_synced)
        except sqlite3.Error as error:
            # From a prepared statement, which goes straight to the driver.
            raise DBAPIError.instance(None, None, error, sqlite3.Error) from error
        finally:
            if is_tight:
                self._review()

    def _review(self) -> None:
        # A failure shows in the next transaction, which has someone to tell.
        with contextlib.suppress(sqlite3.Error, OSError):
            room = self._reserve.review(self._driver(_ON_THE_THREAD))
            if room is not self.room:
                logger.warning(
                    "The data directory's free space changed", extra={"room_for": room.name.lower()}
                )
            self.room = room

    def _driver(self, mode: str) -> sqlite3.Connection:
        if self._mode is not mode:
            self._raw = cast(sqlite3.Connection, self._connect().connection.driver_connection)
            self._raw.executescript(mode)
            self._mode = mode
        return self._raw

    def _checkpoint(self) -> None:
        driver = self._driver(_ON_THE_THREAD)
        # A failure shows in the next transaction, which has someone to tell.
        with contextlib.suppress(sqlite3.Error):
            driver.execute("PRAGMA wal_checkpoint(PASSIVE)").fetchall()
            # The first write after a checkpoint starts the log anew, and waits for the disk to do so.
            driver.execute("PRAGMA user_version = 0")


def _set_up(connection: Any, _: object) -> None:
    # Left to itself, the driver would run schema changes outside the transaction.
    connection.isolation_level = None
    connection.execute("PRAGMA journal_mode = WAL")
