"""A replica's lease, locks and notifications, all on one connection of its own.

The lease is an advisory lock, so it ends with the connection: at once when the process dies, and after
`lease_s` of silence when it freezes or is cut off. The replica gives up its sessions before that.
"""

import asyncio
import contextlib
import hashlib
import logging
import random
import socket
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from typing import Any
from weakref import WeakValueDictionary

import psycopg

from toolbay.core.cluster import Cluster, Reload
from toolbay.core.errors import Code, Problem, StartupError
from toolbay.core.tasks import Tasks
from toolbay.store.database import cause_of
from toolbay.store.postgres import PostgresDatabase

logger = logging.getLogger(__name__)

_POLL_S = 0.1
"""How often changes are picked up, unless a request asks sooner."""
_HEARTBEAT_S = 1.0
_REJOIN_S = 0.5
_FIRST_PAUSE_S, _LONGEST_PAUSE_S = 0.001, 0.05
_FAILURES = (psycopg.Error, TimeoutError, Problem)

_REGISTER = "INSERT INTO replicas (id, lease, url) VALUES (%s, %s, %s) ON CONFLICT (id) DO NOTHING"
_REAP = "DELETE FROM replicas WHERE CASE WHEN id = %s THEN false ELSE pg_try_advisory_xact_lock(lease) END"

Connection = psycopg.AsyncConnection[Any]


class Membership(Cluster):
    is_shared = True

    def __init__(self, replica_id: str, database: PostgresDatabase, lease_s: float) -> None:
        super().__init__(replica_id)
        self.lease_s = lease_s
        self.on_loss: list[Callable[[], Awaitable[None]]] = []
        """Called when the lease is lost, before it is taken again."""
        self.on_departure: list[Callable[[str], None]] = []
        """Called with the id of each other replica whose lease has ended."""
        self.url: str | None = None
        """Where others reach this one."""
        self._database = database
        self._connection: Connection | None = None
        self._heard_at = 0.0
        self._reloads: dict[str, Reload] = {"replicas": self._reload_replicas}
        self._changed: dict[str, set[str] | None] = {}
        self._wanted = asyncio.Event()
        self._caught_up: asyncio.Future[bool] | None = None
        self._locks: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()
        self._tasks = Tasks()

    async def join(self) -> None:
        try:
            await self._connect()
            await self._apply_changes()
        except _FAILURES as error:
            raise StartupError(f"Can't take a lease in {self._database.name}: {cause_of(error)}.") from None
        self._tasks.spawn(self._keep_lease())

    async def leave(self) -> None:
        await self._tasks.close()
        await self._disconnect()

    def watch(self, table: str, reload: Reload) -> None:
        """Reload a table when it changes, in the order of these calls. No change since `join` is missed."""
        self._reloads[table] = reload

    async def advertise(self, url: str | None) -> None:
        self.url = url
        await self._sql(self._connection, "UPDATE replicas SET url = %s WHERE id = %s", url, self.id)

    def own_address(self) -> str:
        """Return the address that reaches the database, which other replicas can very likely reach too."""
        assert self._connection is not None
        with socket.socket(fileno=socket.dup(self._connection.fileno())) as sock:
            return "127.0.0.1" if sock.family == socket.AF_UNIX else str(sock.getsockname()[0])

    async def remove_dead_replicas(self) -> None:
        await self._sql(self._connection, _REAP, self.id)

    def require_lease(self) -> None:
        if self._connection is None or time.monotonic() - self._heard_at > self.lease_s * 2 / 3:
            raise _disconnected()

    async def catch_up(self) -> None:
        self.require_lease()
        if self._caught_up is None:
            self._caught_up = asyncio.get_running_loop().create_future()
            self._wanted.set()
        if not await asyncio.shield(self._caught_up):
            raise _disconnected()

    @contextlib.asynccontextmanager
    async def lock(self, name: str) -> AsyncIterator[None]:
        """Take an advisory lock. It is polled for, since the connection must go on sending heartbeats."""
        # Negative, so that it is no lease.
        number = -1 - (int.from_bytes(hashlib.sha256(name.encode()).digest()[:8]) >> 1)
        async with self._locks.setdefault(name, asyncio.Lock()):
            connection, pause_s = self._connection, _FIRST_PAUSE_S
            try:
                while not (await self._sql(connection, "SELECT pg_try_advisory_lock(%s)", number))[0][0]:  # noqa: ASYNC110
                    await asyncio.sleep(random.uniform(0, pause_s := min(2 * pause_s, _LONGEST_PAUSE_S)))
                await self.catch_up()
                yield
            except asyncio.CancelledError:
                # A write of the block's may still be on its way.
                with contextlib.suppress(Problem):
                    await self._database.run(lambda _: None)
                raise
            finally:
                with contextlib.suppress(Problem):
                    await self._sql(connection, "SELECT pg_advisory_unlock(%s)", number)

    async def _sql(self, connection: Connection | None, sql: str, *values: object) -> list[Any]:
        """Run a query. Queries run in the order in which they are made, even if the caller is cancelled."""

        async def query() -> list[Any]:
            if connection is None:
                raise _disconnected()
            asked_at = time.monotonic()
            try:
                cursor = await connection.execute(sql, values)
                rows = await cursor.fetchall() if cursor.description else []
            except (psycopg.Error, OSError) as error:
                raise _disconnected() from error
            self._heard_at = max(self._heard_at, asked_at)
            return rows

        return await asyncio.shield(self._tasks.spawn(query(), expected=Problem))

    async def _connect(self) -> None:
        connection = await psycopg.AsyncConnection.connect(self._database.conninfo, autocommit=True)
        lease = int(self.id, 16) + 1
        try:
            connection.add_notify_handler(self._on_notify)
            # Its own last connection may linger for a lease's time.
            async with asyncio.timeout(2 * self.lease_s):
                await connection.execute(f"SET idle_session_timeout = {self._database.patience_ms}")
                await connection.execute("SELECT pg_advisory_lock(%s)", [lease])
                await connection.execute("LISTEN toolbay")
                self._heard_at = time.monotonic()
                await connection.execute(_REGISTER, [self.id, lease, self.url])
                await connection.execute(_REAP, [self.id])
        except BaseException:
            await connection.close()
            raise
        self._connection, self._changed = connection, dict.fromkeys(self._reloads)

    async def _disconnect(self) -> None:
        connection, self._connection = self._connection, None
        self.epoch += 1
        if self._caught_up is not None:
            self._caught_up.set_result(False)
            self._caught_up = None
        if connection is not None:
            # Closing the descriptor would leave a query that waits on it waiting for ever.
            with (
                contextlib.suppress(OSError, psycopg.Error),
                socket.socket(fileno=socket.dup(connection.fileno())) as sock,
            ):
                sock.shutdown(socket.SHUT_RDWR)
            async with connection.lock:
                await connection.close()

    async def _keep_lease(self) -> None:
        while True:
            tasks = [self._tasks.spawn(task(), expected=_FAILURES) for task in (self._beat, self._follow)]
            failed, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
            error = failed.pop().exception()
            cause = cause_of(error and (error.__cause__ or error))
            logger.error("This replica lost its lease", extra={"cause": cause})
            for task in tasks:
                task.cancel()
            await self._disconnect()
            for callback in self.on_loss:
                await callback()
            while self._connection is None:
                await asyncio.sleep(_REJOIN_S)
                with contextlib.suppress(*_FAILURES):
                    await self._connect()
            logger.info("This replica has its lease again")

    async def _beat(self) -> None:
        while True:
            async with asyncio.timeout(self.lease_s / 2):
                await self.remove_dead_replicas()
            await asyncio.sleep(min(_HEARTBEAT_S, self.lease_s / 10))

    async def _follow(self) -> None:
        while True:
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(_POLL_S):
                    await self._wanted.wait()
            self._wanted.clear()
            caught_up, self._caught_up = self._caught_up, None
            has_succeeded = False
            try:
                # PostgreSQL sends the notifications of every earlier commit before its answer.
                await self._sql(self._connection, "SELECT 1")
                await self._apply_changes()
                has_succeeded = True
            finally:
                if caught_up is not None:
                    caught_up.set_result(has_succeeded)

    def _on_notify(self, notification: psycopg.Notify) -> None:
        origin, table, key = (*notification.payload.rsplit(" ", 2), "", "")[:3]
        is_relevant = origin != f"toolbay-{self.id}" or table == "replicas"
        if is_relevant and (keys := self._changed.setdefault(table, set())) is not None:
            keys.add(key)

    async def _apply_changes(self) -> None:
        # Taken together, so that no session is met before its tenant.
        due = [
            (reload, self._changed.pop(table))
            for table, reload in self._reloads.items()
            if table in self._changed
        ]
        for reload, keys in due:
            await reload(keys)

    async def _reload_replicas(self, _: object) -> None:
        urls = dict(await self._sql(self._connection, "SELECT id, url FROM replicas WHERE id <> %s", self.id))
        departed, self.urls = self.urls.keys() - urls.keys(), urls
        for replica_id in departed:
            for callback in self.on_departure:
                callback(replica_id)


def _disconnected() -> Problem:
    return Problem(Code.STORE_UNAVAILABLE, "This replica can't reach the database. Try again shortly.")
