"""The index in PostgreSQL's full-text search.

A session's terms start with a tag of its own, so a search reads next to nothing of other sessions. The tables
are a cache, and no migration makes them. A change to them, to terms or to passages needs a new number in
their names.
"""

from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import astuple

from sqlalchemy import Connection

from toolbay.calls.recall.history import Part
from toolbay.calls.recall.index import Coverage, Passage, Place
from toolbay.calls.recall.tokenizer import Phrase
from toolbay.store.database import Database

_SCHEMA = """
    CREATE TABLE recall_1 (
        session_id text, seq bigint, part smallint, number integer, tool text NOT NULL,
        terms tsvector NOT NULL, PRIMARY KEY (session_id, seq, part, number)
    );
    CREATE INDEX recall_1_terms ON recall_1 USING gin (terms);
    CREATE TABLE recall_1_coverage (
        session_id text PRIMARY KEY,
        after_seq bigint NOT NULL, last_seq bigint NOT NULL, chars bigint NOT NULL
    )
"""
_ADD = """
    INSERT INTO recall_1 VALUES (%s, %s, %s, %s, %s, %s::tsvector)
    ON CONFLICT (session_id, seq, part, number) DO UPDATE SET tool = excluded.tool, terms = excluded.terms
"""
_FIND = """
    SELECT seq, part, number, ts_rank_cd(terms, query, 1) FROM recall_1, CAST(%s AS tsquery) AS query
    WHERE session_id = %s AND terms @@ query AND (%s OR tool = ANY(%s::text[]))
    ORDER BY seq DESC, part DESC, number DESC LIMIT %s
"""
_REMOVE_SOME = """
    DELETE FROM recall_1
    WHERE ctid = ANY(ARRAY(SELECT ctid FROM recall_1 WHERE session_id = %s AND seq <= %s LIMIT 500))
    RETURNING 1
"""
_LAST_SEQ = 2**62
_TAG_CHARS = 6


class PostgresIndex:
    def __init__(self, database: Database) -> None:
        self._database = database

    async def open(self) -> None:
        def make(connection: Connection) -> None:
            self._database.exclude_others(connection)
            if connection.exec_driver_sql("SELECT to_regclass('recall_1')").scalar() is None:
                connection.exec_driver_sql(_SCHEMA)

        await self._database.run(make)

    async def sessions(self) -> Collection[str]:
        return [
            session_id
            for (session_id,) in await self._database.run_sql("SELECT session_id FROM recall_1_coverage")
        ]

    async def coverage(self, session_id: str) -> Coverage:
        await self._database.run_sql(
            "INSERT INTO recall_1_coverage VALUES (%s, 0, 0, 0) ON CONFLICT DO NOTHING", (session_id,)
        )
        (row,) = await self._database.run_sql(
            "SELECT after_seq, last_seq, chars FROM recall_1_coverage WHERE session_id = %s", (session_id,)
        )
        return Coverage(*row)

    async def cover(self, session_id: str, coverage: Coverage) -> None:
        await self._remove(session_id, coverage.after)
        await self._database.run_sql(
            "UPDATE recall_1_coverage SET after_seq = %s, last_seq = %s, chars = %s WHERE session_id = %s",
            (*astuple(coverage), session_id),
        )

    async def add(self, session_id: str, passages: Sequence[Passage]) -> None:
        rows = [(session_id, *map(int, it.place), it.tool, _vector(session_id, it.terms)) for it in passages]
        await self._database.run_sql(_ADD, rows)

    async def find(
        self,
        session_id: str,
        phrases: Sequence[Phrase],
        tools: Collection[str] | None,
        limit: int,
        *,
        is_prefix: bool = False,
    ) -> dict[Place, float]:
        query = " | ".join(
            " <-> ".join(_lexeme(session_id, term) for term in phrase) + ":*" * is_prefix
            for phrase in phrases
        )
        rows = await self._database.run_sql(
            _FIND, (query, session_id, tools is None, list(tools or ()), limit)
        )
        return {Place(seq, Part(part), number): density for seq, part, number, density in rows}

    async def forget(self, session_id: str) -> None:
        await self._remove(session_id, _LAST_SEQ)
        await self._database.run_sql("DELETE FROM recall_1_coverage WHERE session_id = %s", (session_id,))

    async def _remove(self, session_id: str, last_seq: int) -> None:
        while await self._database.run_sql(_REMOVE_SOME, (session_id, last_seq)):
            pass


def _lexeme(session_id: str, term: str) -> str:
    """Quote and tag a term, which contains no quote or backslash. It is cast, not parsed, so stays as is."""
    return f"'{session_id[-_TAG_CHARS:]}{term}'"


def _vector(session_id: str, terms: Sequence[str]) -> str:
    positions = defaultdict(list)
    for position, term in enumerate(terms, 1):
        positions[term].append(str(position))
    return " ".join(f"{_lexeme(session_id, term)}:{','.join(places)}" for term, places in positions.items())
