"""Checks a PostgreSQL store. It only reads, and does not join the replicas."""

from toolbay.cli.doctor.findings import Finding, fail, ok
from toolbay.core.errors import StartupError

_TIMEOUT_S = 10
_QUERY = """
SELECT current_database(), current_setting('server_version'), pg_is_in_recovery(),
       has_schema_privilege(current_schema(), 'CREATE')
"""


def check(url: str) -> Finding:
    try:
        import psycopg

        from toolbay.store.postgres import PostgresDatabase
    except ImportError:
        return fail(
            "store", "database_url is set, and its driver is missing", "pip install 'toolbay[postgresql]'"
        )
    try:
        with PostgresDatabase(url, "doctor", _TIMEOUT_S).new_connection() as connection:
            ((name, version, is_standby, may_create),) = connection.execute(_QUERY).fetchall()
    except StartupError as error:
        return fail("store", str(error), "Correct database_url.")
    except psycopg.Error as error:
        return fail("store", str(error).partition("\n")[0], "Start PostgreSQL, or correct database_url.")
    if is_standby:
        return fail("store", f"The database {name} is a standby, which can't be written", "Name the primary.")
    if not may_create:
        return fail("store", f"This user can't create tables in the database {name}", "Make it the owner.")
    return ok("store", f"PostgreSQL {version}, database {name}")
