"""Picks up calls that began earlier: repeats under an idempotency key, and calls that lost their caller."""

import asyncio
import contextlib
from dataclasses import dataclass

from toolbay.access.idempotency import Idempotency
from toolbay.backends.agent.channel import Channel, ChannelClosed
from toolbay.calls.call import Call
from toolbay.calls.cancellations import Cancellations
from toolbay.calls.catalog import Catalog
from toolbay.calls.delivery import SANDBOX_ENDED, outcome_unknown
from toolbay.calls.handlers import IN_THE_SERVICE
from toolbay.calls.pipeline import Pipeline
from toolbay.schemas.events import Actor
from toolbay.schemas.records import IdempotencyRecord
from toolbay.schemas.results import CallResult
from toolbay.sessions.session import LiveSession
from toolbay.sessions.table import SessionTable
from toolbay.store.journal_reader import JournalReader
from toolbay_agent.wire import Streams


@dataclass(frozen=True)
class Recovery:
    pipeline: Pipeline
    catalog: Catalog
    idempotency: Idempotency
    cancellations: Cancellations
    journal: JournalReader
    sessions: SessionTable

    async def run_keyed(self, call: Call, claim: IdempotencyRecord) -> CallResult:
        """Run a call under an idempotency key, unless an earlier attempt has reached the sandbox."""
        call.claim = claim
        result = None
        async with self.cancellations.watching(call):
            if claim.call_id is not None:
                call.id = claim.call_id
                with call.session.calls.activity():
                    result = await self._resume(call, claim.boot_id)
            return result or await self.pipeline.run(call)

    async def _resume(self, call: Call, boot_id: str | None) -> CallResult | None:
        """Get the result of an earlier attempt, or None if it never reached the sandbox agent."""
        session = call.session
        while True:
            channel = await session.acquire_channel()
            await session.calls.wait_for(call.id)
            stored = await self.idempotency.of_call(call.id)
            if packed := stored and self.idempotency.result_of(stored):
                return CallResult.unpack(packed)
            # On a newer connection it may have been collected since the store was read.
            if channel.failure is None:
                break
        if boot_id == IN_THE_SERVICE:
            return await self.pipeline.fail(call, outcome_unknown("The service stopped"))
        if channel.boot_id != boot_id:
            return await self.pipeline.fail(call, outcome_unknown(SANDBOX_ENDED))
        if call.wire_id in channel.known_calls:
            return await asyncio.shield(session.calls.track(call.id, self.pipeline.complete(call, channel)))
        return await self.pipeline.fail(call, call.stopped) if call.stopped else None

    def recover(self, session_id: str, channel: Channel | None) -> None:
        """Collect the calls that ran on while nobody listened, and journal the end of those that are gone.

        There is no channel if the sandbox is not running.
        """
        if (session := self.sessions.owned.get(session_id)) is None:
            return
        known = {f"call_{wire_id.hex()}" for wire_id in channel.known_calls} if channel else set()
        for call_id in known | session.calls.abandoned:
            if call_id not in session.calls.running:
                session.calls.track(call_id, self._recover(session, channel, call_id, call_id in known))

    async def _recover(
        self, session: LiveSession, channel: Channel | None, call_id: str, is_known: bool
    ) -> CallResult | None:
        started = await self.journal.unfinished(session.id, call_id)
        if started is None:
            session.calls.forget(call_id)
            if channel and is_known:
                with contextlib.suppress(ChannelClosed):
                    wire_id = bytes.fromhex(call_id.removeprefix("call_"))
                    (await channel.start(wire_id, "control.none", b"{}", Streams.KEPT)).close()
            return None
        call = Call(
            id=call_id,
            session=session,
            definition=self.catalog.find_for_recovery(started["tool"]),
            arguments=None,
            actor=started["actor"] and Actor(**started["actor"]),
            claim=await self.idempotency.of_call(call_id),
            meters=[session.meter],
            is_awaited=False,
        )
        if channel and is_known:
            async with self.cancellations.watching(call):
                return await self.pipeline.complete(call, channel)
        if channel and call.claim and call.claim.boot_id == channel.boot_id:
            return None  # It never reached the sandbox agent, so a repeat can still run it.
        was_sent = call.claim and call.claim.boot_id != IN_THE_SERVICE
        cause = SANDBOX_ENDED if was_sent else "The service or the sandbox stopped"
        return await self.pipeline.fail(call, outcome_unknown(cause))
