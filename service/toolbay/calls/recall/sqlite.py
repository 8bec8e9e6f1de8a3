"""The index in SQLite's FTS5.

Each session has a slot. Its terms start with the slot's tag and its row ids with the slot's number, so a
search reads nothing of any other session. The tables are a cache, made on first use and not by a migration.
A change to them, to terms or to passages needs a new number in their names.
"""

import itertools
from collections.abc import Collection, Sequence
from dataclasses import astuple

from sqlalchemy import inspect

from toolbay.calls.recall.history import Part
from toolbay.calls.recall.index import MAX_PASSAGES, Coverage, Passage, Place
from toolbay.calls.recall.tokenizer import Phrase
from toolbay.store.database import Database

_SCHEMA = (
    "CREATE VIRTUAL TABLE IF NOT EXISTS recall_1 USING fts5(terms, tool, tokenize = ascii)",
    "CREATE TABLE IF NOT EXISTS recall_1_coverage (slot INTEGER PRIMARY KEY, session_id TEXT NOT NULL, "
    "after_seq INTEGER NOT NULL, last_seq INTEGER NOT NULL, chars INTEGER NOT NULL)",
)
_MAX_SEQS = 1 << 29
_REMOVED_AT_ONCE = 32


class SqliteIndex:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._slots: dict[str, int] = {}

    async def open(self) -> None:
        if await self._database.run(lambda connection: inspect(connection).has_table("recall_1_coverage")):
            self._slots = dict(await self._database.run_sql("SELECT session_id, slot FROM recall_1_coverage"))

    async def sessions(self) -> Collection[str]:
        return list(self._slots)

    async def coverage(self, session_id: str) -> Coverage:
        if session_id not in self._slots:
            taken = set(self._slots.values())
            self._slots[session_id] = next(slot for slot in itertools.count() if slot not in taken)
        for statement in _SCHEMA:
            await self._database.run_sql(statement)
        slot = self._slots[session_id]
        await self._database.run_sql(
            "INSERT OR IGNORE INTO recall_1_coverage VALUES (?, ?, 0, 0, 0)", (slot, session_id)
        )
        (row,) = await self._database.run_sql(
            "SELECT after_seq, last_seq, chars FROM recall_1_coverage WHERE slot = ?", (slot,)
        )
        return Coverage(*row)

    async def cover(self, session_id: str, coverage: Coverage) -> None:
        slot = self._slots[session_id]
        await self._remove(slot, coverage.after + 1)
        await self._database.run_sql(
            "UPDATE recall_1_coverage SET after_seq = ?, last_seq = ?, chars = ? WHERE slot = ?",
            (*astuple(coverage), slot),
        )

    async def add(self, session_id: str, passages: Sequence[Passage]) -> None:
        slot = self._slots[session_id]
        rows = [(_row_id(slot, it.place), _tagged(slot, it.terms), _tool(slot, it.tool)) for it in passages]
        await self._database.run_sql(
            "INSERT OR REPLACE INTO recall_1 (rowid, terms, tool) VALUES (?, ?, ?)", rows
        )

    async def find(
        self,
        session_id: str,
        phrases: Sequence[Phrase],
        tools: Collection[str] | None,
        limit: int,
        *,
        is_prefix: bool = False,
    ) -> dict[Place, float]:
        slot = self._slots[session_id]
        # A term contains no quote, and between quotes nothing else means anything to FTS5.
        match = " OR ".join(f'"{_tagged(slot, phrase)}"{"*" * is_prefix}' for phrase in phrases)
        if tools is not None:
            match = f"({match}) AND ({' OR '.join(_tool(slot, tool) for tool in ('', *tools))})"
        rows = await self._database.run_sql(
            "SELECT rowid, -bm25(recall_1, 1, 0) FROM recall_1 WHERE recall_1 MATCH ? "
            "ORDER BY rowid DESC LIMIT ?",
            (match, limit),
        )
        return {_place(row_id): density for row_id, density in rows}

    async def forget(self, session_id: str) -> None:
        if (slot := self._slots.get(session_id)) is None:
            return
        for statement in _SCHEMA:
            await self._database.run_sql(statement)
        await self._remove(slot, _MAX_SEQS)
        await self._database.run_sql("DELETE FROM recall_1_coverage WHERE slot = ?", (slot,))
        del self._slots[session_id]
        if not self._slots:
            # FTS5 drops removed terms as it merges in new ones, and none may come.
            await self._database.run_sql("INSERT INTO recall_1 (recall_1) VALUES ('rebuild')")

    async def _remove(self, slot: int, before_seq: int) -> None:
        first, end = (_row_id(slot, Place(seq, Part.RESULT, 0)) for seq in (0, before_seq))
        some = "SELECT rowid FROM recall_1 WHERE rowid >= ? AND rowid < ? LIMIT ?"
        while rows := await self._database.run_sql(some, (first, end, _REMOVED_AT_ONCE)):
            await self._database.run_sql("DELETE FROM recall_1 WHERE rowid = ?", rows)


def _tagged(slot: int, terms: Sequence[str]) -> str:
    tag = f"{slot:x}w"
    return tag + f" {tag}".join(terms)


def _tool(slot: int, name: str) -> str:
    return f"{slot:x}t{name.encode(errors='replace').hex()}"


def _row_id(slot: int, place: Place) -> int:
    return ((slot * _MAX_SEQS + place.seq) * len(Part) + place.part) * MAX_PASSAGES + place.number


def _place(row_id: int) -> Place:
    rest, number = divmod(row_id, MAX_PASSAGES)
    rest, part = divmod(rest, len(Part))
    return Place(rest % _MAX_SEQS, Part(part), number)
