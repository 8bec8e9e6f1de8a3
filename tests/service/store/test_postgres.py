import asyncio

import pytest
from sqlalchemy import insert, select, text

from tests.support.postgres import postgres, query
from toolbay.core.errors import Problem, StartupError
from toolbay.store.postgres import PostgresDatabase
from toolbay.store.tables import facts, pulls

pytestmark = pytest.mark.anyio


@pytest.fixture
def url():
    return postgres().new_database()


@pytest.fixture
async def connect(url):
    opened = []

    async def connect_():
        opened.append(database := PostgresDatabase(url, str(len(opened)), 15))
        await database.open()
        return database

    yield connect_
    for database in opened:
        await database.close()


@pytest.mark.parametrize("password", ["hid@den", "hid/den", "12/hidden", "hid%den", "h@id/den"])
def test_a_password_that_breaks_the_url_is_explained_and_not_shown(password):
    with pytest.raises(StartupError, match="%40") as refused:
        PostgresDatabase(f"postgresql://toolbay:{password}@127.0.0.1:1/toolbay", "0", 15)
    assert "den" not in str(refused.value)


@pytest.mark.e2e
async def test_an_image_may_be_named_by_a_long_repository_and_a_digest(connect):
    database, name = await connect(), f"example.com/{'a' * 200}@sha256:{'0' * 64}"
    await database.execute(
        insert(pulls).values(id="", tenant="", repository="", private=False, image_id=name)
    )
    assert await database.fetch(select(pulls.c.image_id)) == [{"image_id": name}]


@pytest.mark.e2e
async def test_a_connection_that_was_closed_while_idle_fails_nothing(url, connect):
    database = await connect()
    (own,) = await database.fetch(text("SELECT pg_backend_pid() AS pid"))
    query(url, f"SELECT pg_terminate_backend({own['pid']}, 60000)")
    await database.execute(insert(facts).values(name="a", value="b"))
    assert query(url, "SELECT value FROM facts WHERE name = 'a'") == [("b",)]


@pytest.mark.e2e
async def test_a_commit_that_may_have_gone_through_is_not_repeated(url, connect):
    database, begun = await connect(), []

    def work(link):
        begun.append(link.scalar(text("SELECT pg_backend_pid()")))
        query(url, f"SELECT pg_terminate_backend({begun[-1]}, 60000)")

    with pytest.raises(Problem, match="database failed"):
        await database.run(work)
    assert len(begun) == 1


@pytest.mark.e2e
async def test_both_sides_of_a_deadlock_get_through(url, connect):
    name = url.rpartition("/")[2]
    query(url, f"ALTER DATABASE {name} SET deadlock_timeout = '50ms'")
    query(url, f"ALTER DATABASE {name} SET default_transaction_isolation = 'serializable'")
    databases = await connect(), await connect()
    query(url, "INSERT INTO facts VALUES ('a', ''), ('b', '')")

    def mark(database, first, second):
        adding = "UPDATE facts SET value = value || 'x' WHERE name = '{}'".format
        return database.execute(text(adding(first)), text("SELECT pg_sleep(0.3)"), text(adding(second)))

    await asyncio.gather(mark(databases[0], "a", "b"), mark(databases[1], "b", "a"))
    assert query(url, "SELECT value FROM facts WHERE name IN ('a', 'b')") == [("xx",), ("xx",)]
