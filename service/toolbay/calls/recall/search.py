"""Answers `recall`, and `output` for the refs that it gives."""

import asyncio
import contextlib
from collections import defaultdict
from dataclasses import replace
from typing import Self

from toolbay.access.keys import Keys
from toolbay.calls.call import Call, CallFailed
from toolbay.calls.catalog import Catalog
from toolbay.calls.gate import Gate
from toolbay.calls.recall.excerpts import Excerpt, excerpt_of
from toolbay.calls.recall.history import REF, CallHistory, Part, PastCall
from toolbay.calls.recall.index import Index
from toolbay.calls.recall.indexer import Indexer
from toolbay.calls.recall.output import expand
from toolbay.calls.recall.postgres import PostgresIndex
from toolbay.calls.recall.ranking import Ranking, rank
from toolbay.calls.recall.sqlite import SqliteIndex
from toolbay.calls.recall.tokenizer import clauses_of
from toolbay.core.errors import Problem
from toolbay.policy.visibility import Visibility
from toolbay.schemas.recall import BYTES_PER_TOKEN, RECALL, RecallArguments, RecallData, RecallHit
from toolbay.schemas.settings.tools import RecallSettings
from toolbay.sessions.table import SessionTable
from toolbay.store.database import Database
from toolbay.store.journal_reader import JournalReader
from toolbay_agent.definition import Outcome
from toolbay_agent.errors import ErrorCode, ToolError
from toolbay_agent.policy import Limits
from toolbay_agent.raw import processes
from toolbay_agent.text.budget import Page, first_bytes, size_of, with_notices
from toolbay_agent.tools import output, process

_MAX_CANDIDATES = 200

_MIN_SHARE_BYTES = 450
_NOTICE_BYTES = 110


class Recall:
    def __init__(
        self,
        settings: RecallSettings,
        database: Database,
        catalog: Catalog,
        gate: Gate,
        journal: JournalReader,
        keys: Keys,
        sessions: SessionTable,
    ) -> None:
        self._database = database
        self._catalog = catalog
        self._gate = gate
        self._journal = journal
        self._keys = keys
        self._sessions = sessions
        self._index: Index = (
            SqliteIndex(database) if database.dialect == "sqlite" else PostgresIndex(database)
        )
        self._indexer = Indexer(self._index, settings)
        self._locks: defaultdict[str, asyncio.Lock] = defaultdict(asyncio.Lock)

    async def open(self) -> Self:
        await self._index.open()
        self._catalog.serve(RECALL, self._recall)
        self._catalog.serve(output.TOOL, self._expand, when=lambda given: bool(REF.fullmatch(given.ref)))
        self._gate.guard(output.TOOL, self._check_process)
        return self

    async def prune_indexes(self, interval_s: float) -> None:
        """Remove the indexes of deleted sessions. Start it once the live ones have been loaded."""
        while True:
            # The store has logged its failure, and the next round tries again.
            with contextlib.suppress(Problem):
                indexed = await self._index.sessions()
                for session_id in {*indexed, *self._locks}:
                    if session_id not in self._sessions:
                        async with self._locks[session_id]:
                            await self._index.forget(session_id)
                        del self._locks[session_id]
            await asyncio.sleep(interval_s)

    async def _recall(self, arguments: RecallArguments, call: Call) -> Outcome[RecallData]:
        session, tools = call.session, _searched_tools(self._visibility(call))
        if not (clauses := clauses_of(arguments.query)):
            message = "The query has no word to look for. Punctuation alone is not searched."
            return Outcome(message, RecallData(hits=[], total_matches=0))
        if arguments.tool is not None:
            tools = frozenset([arguments.tool]) if tools is None else tools & {arguments.tool}
        history = CallHistory(self._database, session.id)
        async with self._locks[session.id]:
            session.require_usable()
            coverage = await self._indexer.catch_up(session.id, history)
            hidden = await history.seqs_of(await self._hidden_calls(call))
            ranking = await rank(self._index, session.id, coverage, clauses, tools, hidden)
        if not ranking.matches and arguments.tool not in (None, *self._catalog.of(session.tenant.name)):
            raise ToolError(ErrorCode.INVALID_ARGUMENT, f"There is no tool `{arguments.tool}`. Leave it out.")
        found, repeats = await _best(history, ranking, arguments.limit)
        caveat = "The oldest calls are no longer searched. Their refs still work." if coverage.after else None
        total = len(ranking.matches) - repeats
        return report(found, total, arguments.max_tokens, session.policy.for_agent, caveat)

    async def _expand(self, arguments: output.OutputArguments, call: Call) -> Outcome[output.OutputData]:
        session, visibility = call.session, self._visibility(call)
        found = await CallHistory(self._database, session.id).find(arguments.ref)
        hidden = await self._hidden_calls(call)
        if found is None or found[0].call_id in hidden or not _may_expand(visibility, found[0]):
            message = f"No earlier call of this session has the ref {arguments.ref}. Search with `recall`."
            raise ToolError(ErrorCode.NOT_FOUND, message)
        earlier, part = found
        about = (
            f"The result of an earlier `{earlier.tool}` call. Its arguments: {earlier.ref(Part.ARGUMENTS)}."
            if part is Part.RESULT
            else f"The arguments of an earlier `{earlier.tool}` call. Its result: {earlier.ref()}."
        )
        # A tenant's patterns may be slow, so they get a bounded share of threads.
        text, policy = earlier.text(part), session.policy.for_agent
        return await session.tenant.throttle.on_thread(expand, text, about, arguments, policy)

    async def _check_process(self, call: Call) -> None:
        """Refuse `output` for a process to a caller who could not have started it.

        The service decides, since a running sandbox may have an older sandbox agent.
        """
        session, ref = call.session, call.arguments.ref
        # With a shell, the kept output of every process can be read from the sandbox's disk.
        if call.grant.may_run_commands or REF.fullmatch(ref):
            return
        visibility = self._visibility(call)
        if process.TOOL in self._catalog.usable_in(visibility.caller, session):
            return
        await session.acquire_channel(call.actor)
        try:
            started = await session.ask(processes.GET, processes.IdArguments(id=ref))
        except Problem as problem:
            if problem.code != ErrorCode.NOT_FOUND:
                raise
        else:
            tool = await CallHistory(self._database, session.id).tool_of(started.call_id)
            if visibility.may_see(tool) if tool else visibility.sees_commands:
                return
        raise CallFailed(ErrorCode.NOT_FOUND, f"There is no kept output {ref} of a call that you may make.")

    async def _hidden_calls(self, call: Call) -> set[str]:
        visibility = self._visibility(call)
        if visibility.sees_approved_results:
            return set()
        return await self._journal.approved_for_others(call.session.id, visibility.caller.key_id)

    def _visibility(self, call: Call) -> Visibility:
        caller = self._keys.caller(call.actor.key_id) if call.actor else None
        if caller is None:
            raise CallFailed(ErrorCode.CANCELLED, "The call was cancelled: its caller lost its key.")
        return self._catalog.visibility(caller, call.session.policy)


def _searched_tools(visibility: Visibility) -> frozenset[str] | None:
    """Get the tools to search, or None for all. Only `output` calls that paged a process are indexed."""
    if visibility.is_total:
        return None
    pages = {output.TOOL.name} & visibility.own_tools if visibility.sees_commands else set()
    return visibility.tools | pages


def _may_expand(visibility: Visibility, earlier: PastCall) -> bool:
    is_searched = earlier.tool in (_searched_tools(visibility) or ()) and not earlier.is_recalling
    return is_searched or visibility.may_see(earlier.tool, earlier.key_id)


async def _best(
    history: CallHistory, ranking: Ranking, limit: int
) -> tuple[list[tuple[PastCall, Excerpt]], int]:
    """Load the best calls, and count those that were skipped because they only repeat one of them."""
    found: list[tuple[PastCall, Excerpt]] = []
    repeats = 0
    for seq in list(ranking.matches)[:_MAX_CANDIDATES]:
        for call in await history.at([seq]):
            if any(call.repeats(other) for other, _ in found):
                repeats += 1
            else:
                found.append((call, excerpt_of(call, ranking.matches[seq].best_places(), ranking.weights)))
        if len(found) == limit:
            break
    return found, repeats


def report(
    found: list[tuple[PastCall, Excerpt]], total: int, max_tokens: int, limits: Limits, caveat: str | None
) -> Outcome[RecallData]:
    """Format the hits within a token budget. Notices count toward it, and a very small one gets none."""
    budget = min(max_tokens * BYTES_PER_TOKEN, limits.max_output_bytes)
    reserved = _NOTICE_BYTES + size_of(caveat or "")
    has_notices = budget >= 3 * reserved
    page = Page(replace(limits, max_output_bytes=budget - reserved * has_notices))
    hits: list[RecallHit] = []
    for call, excerpt in found:
        share = min(max(page.bytes_left // (len(found) - len(hits)), _MIN_SHARE_BYTES), page.bytes_left)
        head = [_heading(call, share // 3)]
        if excerpt.part is Part.ARGUMENTS:
            head.append(f"  in its arguments, ref {call.ref(Part.ARGUMENTS)}:")
        lines = excerpt.within(share - size_of("\n".join(head)) - 1, max(page.lines_left - len(head), 0))
        if (hits and excerpt.lines and not lines) or not page.add(*(head if lines else head[:1]), *lines):
            break
        hits.append(_hit(call, "\n".join(lines)))
    is_cut = len(hits) < len(found)
    notice = "Give a ref to `output` for the whole."
    if len(hits) < total:
        advice = " Raise `max_tokens` for more." if is_cut else ""
        notice = f"The best {len(hits)} of {total} calls. {notice}{advice}"
    if not found:
        notice = "No earlier call matches. Try other words, or a shorter part of a name."
    output = with_notices(page.text(), notice, caveat) if has_notices else page.text() or "No match."
    return Outcome(output, RecallData(hits=hits, total_matches=total), is_cut)


def _heading(call: PastCall, max_bytes: int) -> str:
    kept = first_bytes(call.headline, max(max_bytes - len(call.ref()), 8))
    return f"{call.ref()} {kept}{'…' * (kept != call.headline)}"


def _hit(call: PastCall, excerpt: str) -> RecallHit:
    return RecallHit(
        ref=call.ref(),
        arguments_ref=call.ref(Part.ARGUMENTS),
        call_id=call.call_id,
        tool=call.tool,
        time=call.time,
        ok=call.error_code is None,
        excerpt=excerpt,
    )
