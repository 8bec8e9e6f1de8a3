"""The store in PostgreSQL, which several replicas can share."""

import re
from collections.abc import Callable
from typing import Any, TypeVar

import psycopg
from psycopg.conninfo import conninfo_to_dict, make_conninfo
from psycopg.types.string import StrDumperUnknown
from sqlalchemy import Connection, create_engine
from sqlalchemy.exc import DBAPIError, InterfaceError, OperationalError

from toolbay.core.errors import StartupError
from toolbay.store.database import Database

T = TypeVar("T")

_OLDEST_VERSION = 14
_SET_UP_LOCK = 0
_MALFORMED = (
    "database_url is not like postgresql://USER:PASSWORD@HOST:PORT/DATABASE, with only libpq's parameters "
    "after a ?. In the password, write @ as %40, / as %2F and % as %25."
)
_OUTAGES = (
    *(psycopg.errors.ReadOnlySqlTransaction, psycopg.errors.IdleInTransactionSessionTimeout),
    *(psycopg.errors.UndefinedTable, psycopg.errors.InsufficientPrivilege),
)


class _Text(StrDumperUnknown):
    """Replaces NUL, which PostgreSQL's text can't have. Nothing stored has one, but a requested name may."""

    def dump(self, obj: str) -> Any:
        return super().dump(obj.replace("\0", "\ufffd"))


class PostgresDatabase(Database):
    def __init__(self, url: str, replica_id: str, patience_s: float) -> None:
        """`patience_s` is how long either side waits for the other when it has fallen silent."""
        self.patience_ms = round(patience_s * 1000)
        given = _parameters(url)
        defaults = {"connect_timeout": 5, "tcp_user_timeout": self.patience_ms, "keepalives_idle": 5}
        # The triggers pass the name on, so that a replica can tell its own changes.
        fixed = {"application_name": f"toolbay-{replica_id}", "client_encoding": "utf8"}
        self.conninfo = make_conninfo("", **{**defaults, **given, **fixed})
        engine = create_engine(
            "postgresql+psycopg://",
            creator=self.new_connection,
            hide_parameters=True,
            # Whatever the server's default: a statement that has waited for a lock must see what came first.
            isolation_level="READ COMMITTED",
        )
        super().__init__(
            engine, f"the database {given.get('dbname', '')} on {given.get('host', 'this host')}"
        )

    def new_connection(self) -> psycopg.Connection[Any]:
        """Open a connection. Raises StartupError if the database is not one that can be the store."""
        connection = psycopg.connect(self.conninfo)
        info = connection.info
        if (
            info.server_version < _OLDEST_VERSION * 10_000
            or info.parameter_status("server_encoding") != "UTF8"
        ):
            connection.close()
            raise StartupError(
                f"Toolbay needs PostgreSQL {_OLDEST_VERSION} or later, and a database in UTF8."
            )
        connection.adapters.register_dumper(str, _Text)
        # A replica that freezes in a transaction must not keep its sessions' rows from its successor.
        connection.execute(f"SET idle_in_transaction_session_timeout = {self.patience_ms}")
        connection.commit()
        return connection

    def exclude_others(self, connection: Connection) -> None:
        connection.exec_driver_sql(f"SELECT pg_advisory_xact_lock({_SET_UP_LOCK})")

    def _transact(self, work: Callable[[Connection], T], is_synced: bool) -> T:
        """Run a transaction, retrying once after a deadlock or on a connection closed while it was idle."""
        is_rolled_back = False

        def attempt(connection: Connection) -> T:
            nonlocal is_rolled_back
            try:
                return work(connection)
            except DBAPIError as error:
                # Only here, before the commit, is it sure that nothing was stored.
                is_deadlock = isinstance(error.orig, psycopg.errors.DeadlockDetected)
                is_rolled_back = is_deadlock or error.connection_invalidated
                raise

        try:
            return super()._transact(attempt, is_synced)
        except DBAPIError:
            if not is_rolled_back:
                raise
        return super()._transact(work, is_synced)

    def _is_outage(self, error: DBAPIError) -> bool:
        return isinstance(error, OperationalError | InterfaceError) or isinstance(error.orig, _OUTAGES)

    def _public_cause(self, error: DBAPIError) -> str:
        """Hide the cause, since the driver's message names hosts and users."""
        return "the server's log has the cause"


def _parameters(url: str) -> dict[str, Any]:
    """Parse the URL into libpq's parameters. No message may quote the URL, and the driver's own would."""
    try:
        given: dict[str, Any] = conninfo_to_dict(url.replace("postgresql+psycopg://", "postgresql://", 1))
    except (psycopg.Error, UnicodeError):
        raise StartupError(_MALFORMED) from None
    # A bare @ or / in a password puts its rest into these, and from there into messages and name look-ups.
    host, port, database = (given.get(name, "") for name in ("host", "port", "dbname"))
    if any("@" in part and part in url for part in (host, database)) or not re.fullmatch("[0-9,]*", port):
        raise StartupError(_MALFORMED)
    return given
