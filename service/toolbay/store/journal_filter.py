"""Turns stored lines into what one reader may see of them.

A line may take megabytes, so only its envelope is parsed, which comes before its `data`.
"""

import json
import re
from collections.abc import AsyncIterator, Callable
from dataclasses import dataclass, field
from typing import Any

from toolbay.policy.visibility import Visibility
from toolbay.schemas.events import EventType, Verification
from toolbay.store.journal_reader import JournalReader, Line

_DATA = ',"data":'
_HASHES = ',"previous_hash":'
_NO_HASHES = f'{_HASHES}null,"hash":""'
_MAX_PREFIXES = 1024
_COMPACT = (",", ":")

_FINISHED = re.compile(r'\{"ok":(true|false),"error":(?:null|\{"code":"([a-z_]{1,64})")')
_DURATION = re.compile(r',"duration_ms":([0-9]{1,12}(?:\.[0-9]{1,6})?)[,}]')
_DENIAL = re.compile(r',"error":\{"code":"([a-z_]{1,64})"')
_APPROVAL = re.compile(r'\{"approval_id":"(\w{1,64})"(?:,"state":"([a-z]{1,16})")?')


@dataclass
class _Prefix:
    """The start of a journal, as far as it is known to contain nothing that is withheld from a reader."""

    last_seq: int = 0
    is_final: bool = False
    """Whether the next event is withheld."""
    approved: set[str] = field(default_factory=set)
    """The calls that were approved for other keys, among the events up to `approved_up_to`."""
    approved_up_to: int = 0

    def extend(self, seq: int, is_visible: bool) -> None:
        if seq == self.last_seq + 1 and not self.is_final:
            self.last_seq += is_visible
            self.is_final = not is_visible


class JournalFilter:
    """Withholds events from a reader, and every hash from there on, which could confirm a guess at one."""

    def __init__(self, reader: JournalReader) -> None:
        self._reader = reader
        self._prefixes: dict[tuple[str, Visibility], _Prefix] = {}

    async def line(self, session_id: str, line: Line, visibility: Visibility) -> Line:
        if visibility.is_total:
            return line
        envelope = _envelope(line.text)
        is_visible = await self._may_show(session_id, envelope, visibility)
        self._prefix(session_id, visibility).extend(line.seq, is_visible)
        if not is_visible:
            return Line(line.seq, _withheld(envelope, line.text))
        if await self._is_whole_up_to(session_id, line.seq, visibility):
            return line
        return Line(line.seq, f"{line.text[: line.text.rfind(_HASHES)]}{_NO_HASHES}}}")

    async def lines(
        self, session_id: str, lines: AsyncIterator[Line], visibility: Callable[[], Visibility]
    ) -> AsyncIterator[Line]:
        """Filter a stream. `visibility` is called for each line, since the policy may change meanwhile."""
        async for line in lines:
            yield await self.line(session_id, line, visibility())
            del line  # It may be large, and the next may be long in coming.

    async def verify(self, session_id: str, visibility: Visibility) -> Verification:
        """Verify the stored lines for any reader. The head hash is left out if an event is withheld."""
        found = await self._reader.verify(session_id)
        if visibility.is_total or await self._is_whole_up_to(session_id, found.events, visibility):
            return found
        return found.model_copy(update={"head_hash": None})

    async def _may_show(self, session_id: str, envelope: dict[str, Any], visibility: Visibility) -> bool:
        if not _is_visible(envelope, visibility):
            return False
        if envelope["type"] != EventType.CALL_FINISHED or visibility.sees_approved_results:
            return True
        prefix = self._prefix(session_id, visibility)
        if envelope["seq"] > prefix.approved_up_to:
            length = await self._reader.length(session_id)
            prefix.approved.update(
                await self._reader.approved_for_others(session_id, visibility.caller.key_id)
            )
            prefix.approved_up_to = length
        return envelope["call_id"] not in prefix.approved

    async def _is_whole_up_to(self, session_id: str, seq: int, visibility: Visibility) -> bool:
        prefix = self._prefix(session_id, visibility)
        while prefix.last_seq < seq and not prefix.is_final:
            after = prefix.last_seq
            lines, _ = await self._reader.page(session_id, after)
            if not lines or lines[0].seq != after + 1:
                break
            for line in lines[: seq - after]:
                prefix.extend(line.seq, await self._may_show(session_id, _envelope(line.text), visibility))
        return prefix.last_seq >= seq

    def _prefix(self, session_id: str, visibility: Visibility) -> _Prefix:
        """Get a reader's cached prefix. Without the cache, each page would read all the pages before it."""
        key = session_id, visibility
        prefix = self._prefixes[key] = self._prefixes.pop(key, _Prefix())
        if len(self._prefixes) > _MAX_PREFIXES:
            del self._prefixes[next(iter(self._prefixes))]
        return prefix


def _envelope(text: str) -> dict[str, Any]:
    """Parse the fields before `data`. Inside a string the quotes of that name would be escaped."""
    return dict(json.loads(text[: text.index(_DATA)] + "}"))


def _is_visible(envelope: dict[str, Any], visibility: Visibility) -> bool:
    family = envelope["type"].partition(".")[0]
    if family == "network":
        return visibility.sees_commands
    if envelope["call_id"] is None:
        return True
    may_see = visibility.may_see_approval if family == "approval" else visibility.may_see
    return may_see(envelope["tool"], envelope["actor"] and envelope["actor"]["key_id"])


def _withheld(envelope: dict[str, Any], text: str) -> str:
    rest = {"data": _outcome(envelope["type"], text), "withheld": True, "previous_hash": None, "hash": ""}
    return json.dumps(envelope | rest, separators=_COMPACT)


def _outcome(kind: str, text: str) -> dict[str, Any]:
    """Extract how a call went, without its contents. Data that a hook has reshaped gives nothing."""
    start = text.index(_DATA) + len(_DATA)
    if kind == EventType.CALL_FINISHED and (found := _FINISHED.match(text, start)):
        outcome = {"ok": found[1] == "true", "error": found[2] and {"code": found[2]}}
        # The last one, since a tool's own data comes before it and may have the same name.
        took = _DURATION.match(text, text.rfind(',"duration_ms":'))
        return outcome | ({"duration_ms": float(took[1])} if took else {})
    if kind == EventType.CALL_DENIED and (found := _DENIAL.match(text, text.rfind(',"error":'))):
        return {"error": {"code": found[1]}}
    if kind.startswith("approval.") and (found := _APPROVAL.match(text, start)):
        return {"approval_id": found[1]} | ({"state": found[2]} if found[2] else {})
    return {}
