import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from sqlalchemy import text

from tests.support.postgres import postgres
from toolbay.core.errors import StartupError
from toolbay.store.postgres import PostgresDatabase
from toolbay.store.sqlite import SqliteDatabase
from toolbay.store.tables import metadata

pytestmark = pytest.mark.anyio


@pytest.fixture(params=["sqlite", "postgres"])
async def database(request, tmp_path):
    is_file = request.param == "sqlite"
    database = SqliteDatabase(tmp_path) if is_file else PostgresDatabase(postgres().new_database(), "0", 15)
    yield database
    await database.close()


@pytest.mark.e2e
async def test_the_migrations_make_the_declared_schema(database):
    await database.open()
    differences = await database.run(
        lambda link: compare_metadata(MigrationContext.configure(link), metadata)
    )
    assert differences == []


@pytest.mark.e2e
async def test_an_instance_keeps_its_id(database):
    assert await database.open() == await database.open()


@pytest.mark.e2e
async def test_a_newer_database_is_refused(database):
    await database.open()
    await database.execute(text("UPDATE alembic_version SET version_num = '9999'"))
    with pytest.raises(StartupError, match="newer Toolbay"):
        await database.open()


@pytest.mark.parametrize("database", ["sqlite"], indirect=True)
async def test_a_file_that_is_no_database_is_refused_and_left_alone(database, tmp_path):
    (tmp_path / "toolbay.db").write_text("notes " * 100)
    with pytest.raises(StartupError, match="not a database"):
        await database.open()
    assert (tmp_path / "toolbay.db").read_text() == "notes " * 100
