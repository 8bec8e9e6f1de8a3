"""Opens the store that the settings name."""

import contextlib

from toolbay.core.cluster import Cluster, new_replica_id
from toolbay.core.errors import StartupError
from toolbay.schemas.settings.root import Settings
from toolbay.store.database import Database
from toolbay.store.sqlite import SqliteDatabase


async def open_store(settings: Settings, stack: contextlib.AsyncExitStack) -> tuple[Database, str, Cluster]:
    """Open the store. Returns the database, its instance's id, and the cluster that shares it."""
    replica_id = new_replica_id()
    if settings.database_url is None:
        file = SqliteDatabase(settings.data_dir)
        stack.push_async_callback(file.close)
        return file, await file.open(), Cluster(replica_id)
    try:
        from toolbay.store.membership import Membership
        from toolbay.store.postgres import PostgresDatabase
    except ImportError as error:
        raise StartupError(f"database_url needs `pip install 'toolbay[postgresql]'`: {error}.") from None
    database = PostgresDatabase(settings.database_url.get_secret_value(), replica_id, settings.lease_s)
    stack.push_async_callback(database.close)
    instance = await database.open()
    membership = Membership(replica_id, database, settings.lease_s)
    stack.push_async_callback(membership.leave)
    await membership.join()
    return database, instance, membership
