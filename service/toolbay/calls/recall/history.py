"""Earlier tool calls, as the journal has them: masked, and as persist hooks left them."""

import json
import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime
from enum import IntEnum
from functools import cached_property
from typing import Any

import regex
from sqlalchemy import ColumnElement, func, select

from toolbay.schemas.events import EventType
from toolbay.schemas.recall import RECALL
from toolbay.store.database import Database
from toolbay.store.tables import events

PASSAGE_CHARS = 1500
REF = re.compile(r"([ra])([0-9]{1,9})-([0-9a-f]{4})|call_[0-9a-f]{32}")

_SIZES_AT_ONCE = 200
_ENDS = (EventType.CALL_FINISHED, EventType.CALL_DENIED)
_MAX_HEADLINE_CHARS = 100
_BREAKS = [regex.compile(f"(?r){mark}") for mark in (r"\n", r"\s", r"[^\w-]")]
_WITHHELD = "[The journal does not have this result.]"


class Part(IntEnum):
    RESULT = 0
    ARGUMENTS = 1


@dataclass(frozen=True, kw_only=True)
class PastCall:
    seq: int
    """The seq of the event that ended it."""
    call_id: str
    tool: str
    key_id: str | None
    """The id of the key that made it."""
    time: datetime
    arguments: dict[str, Any]
    output: str
    error_code: str | None

    def ref(self, part: Part = Part.RESULT) -> str:
        """Build a ref. It ends like the call's id, so a typo or another session's ref finds nothing."""
        return f"{'r' if part is Part.RESULT else 'a'}{self.seq}-{self.call_id[-4:]}"

    def text(self, part: Part) -> str:
        return self.output if part is Part.RESULT else self._arguments_text

    def repeats(self, other: "PastCall") -> bool:
        return (self.tool, self.arguments, self.output) == (other.tool, other.arguments, other.output)

    @property
    def is_recalling(self) -> bool:
        """Whether its result only repeats others."""
        ref = str(self.arguments.get("ref"))
        return self.tool == RECALL.name or (self.tool == "output" and bool(REF.fullmatch(ref)))

    @cached_property
    def headline(self) -> str:
        """The tool and the start of its text arguments, on one line."""
        texts = (value[:200] for value in self.arguments.values() if isinstance(value, str))
        gist = " ".join(" ".join(texts).split())
        ellipsis = "…" if len(gist) > _MAX_HEADLINE_CHARS else ""
        failure = f" ({self.error_code})" if self.error_code else ""
        return f"{self.tool}{failure}: {gist[:_MAX_HEADLINE_CHARS]}{ellipsis}".removesuffix(": ")

    @cached_property
    def _arguments_text(self) -> str:
        return "\n".join(_flattened("", self.arguments))


class CallHistory:
    """Reads one session's earlier calls from the journal."""

    def __init__(self, database: Database, session_id: str) -> None:
        self._database = database
        self._session_id = session_id
        self._own = events.c.session_id == session_id

    async def between(self, after: int, last: int) -> list[PastCall]:
        """Load the calls that ended in a range of the journal."""
        return await self._calls(self._own, events.c.seq > after, events.c.seq <= last)

    async def at(self, seqs: Sequence[int]) -> list[PastCall]:
        return await self._calls(self._own, events.c.seq.in_(seqs))

    async def find(self, ref: str) -> tuple[PastCall, Part] | None:
        parts = REF.fullmatch(ref)
        assert parts
        part = Part.ARGUMENTS if parts[1] == "a" else Part.RESULT
        calls = await (self.at([int(parts[2])]) if parts[1] else self._calls(events.c.call_id == ref))
        return next(((it, part) for it in reversed(calls) if it.call_id.endswith(parts[3] or "")), None)

    async def seqs_of(self, call_ids: Collection[str]) -> set[int]:
        """Get the seq of each event of these calls."""
        found, ids = set[int](), list(call_ids)
        for start in range(0, len(ids), _SIZES_AT_ONCE):
            some = events.c.call_id.in_(ids[start : start + _SIZES_AT_ONCE])
            found.update(row["seq"] for row in await self._database.fetch(select(events.c.seq).where(some)))
        return found

    async def tool_of(self, call_id: str) -> str | None:
        """Get the tool or raw operation of a call, which may still run. None if it is another session's."""
        first = select(func.min(events.c.seq)).where(events.c.call_id == call_id).scalar_subquery()
        found = await self._events(events.c.call_id == call_id, events.c.seq == first)
        return str(found[0]["tool"]) if found else None

    async def latest(self, after: int, max_chars: int) -> list[tuple[int, int]]:
        """List the seq and size of the newest events after `after`, up to `max_chars`, oldest first."""
        found: list[tuple[int, int]] = []
        size = func.length(events.c.line).label("size")
        newest = select(events.c.seq, size).where(self._own, events.c.seq > after)
        page = newest = newest.order_by(events.c.seq.desc()).limit(_SIZES_AT_ONCE)
        while rows := await self._database.fetch(page):
            for row in rows:
                found.append((row["seq"], row["size"]))
                if (max_chars := max_chars - row["size"]) <= 0:
                    return found[::-1]
            page = newest.where(events.c.seq < found[-1][0])
        return found[::-1]

    async def _calls(self, *where: ColumnElement[bool]) -> list[PastCall]:
        found = await self._events(*where)
        # A raw operation has a dot in its name. It is a program's, outside the path policy: not for a model.
        ends = [it for it in found if it["type"] in _ENDS and "." not in it["tool"]]
        asked = _arguments_by_call(found)
        if missing := {it["call_id"] for it in ends} - asked.keys():
            asked |= _arguments_by_call(await self._events(events.c.call_id.in_(missing)))
        return [_call(end, asked.get(end["call_id"])) for end in ends]

    async def _events(self, *where: ColumnElement[bool]) -> list[dict[str, Any]]:
        rows = await self._database.fetch(select(events).where(*where))
        # Given the session too, SQLite would read all its events rather than look the calls up.
        own = [row for row in rows if row["session_id"] == self._session_id]
        return [json.loads(row["line"]) for row in sorted(own, key=lambda row: row["seq"])]


def passages(text: str) -> Iterator[tuple[int, int]]:
    """Split text into the spans that are indexed. Each ends with a line if it can, and else with a word."""
    start = 0
    while start < len(text):
        end = min(start + PASSAGE_CHARS, len(text))
        if end < len(text):
            breaks = (mark.search(text, start + PASSAGE_CHARS // 2, end) for mark in _BREAKS)
            end = next((found.end() for found in breaks if found), end)
        yield start, end
        start = end


def _arguments_by_call(found: list[dict[str, Any]]) -> dict[str, Any]:
    kinds = (EventType.CALL_STARTED, EventType.CALL_DENIED)
    return {it["call_id"]: it["data"].get("arguments") for it in found if it["type"] in kinds}


def _call(end: dict[str, Any], arguments: Any) -> PastCall:
    """Build a PastCall from its last event, whose data a hook may have given any shape."""
    data = end["data"]
    error = data["error"] if isinstance(data.get("error"), dict) else {}
    output = data.get("output", error.get("message"))
    return PastCall(
        seq=end["seq"],
        call_id=end["call_id"],
        tool=end["tool"],
        key_id=end["actor"] and end["actor"]["key_id"],
        time=datetime.fromisoformat(end["time"]),
        arguments=arguments if isinstance(arguments, dict) else {},
        output=output if isinstance(output, str) else _WITHHELD,
        error_code=str(error.get("code")) if error else None,
    )


def _flattened(name: str, value: Any) -> Iterator[str]:
    """Flatten a value to `name: text` lines. In JSON, an escape would join onto the word after it."""
    if isinstance(value, dict | list):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _flattened(f"{name}.{key}" if name else str(key), item)
    elif isinstance(value, str):
        yield f"{name}:\n{value}" if "\n" in value else f"{name}: {value}"
    else:
        yield f"{name}: {json.dumps(value)}"
