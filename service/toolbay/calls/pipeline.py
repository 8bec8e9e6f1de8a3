"""The steps of every call, whatever its front: gate, budget, journal, delivery, masking, journal."""

import asyncio
import contextlib
import time
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from toolbay.access.idempotency import Idempotency
from toolbay.access.keys import Keys
from toolbay.backends.agent.channel import Channel, ChannelClosed
from toolbay.calls.call import Call, CallFailed
from toolbay.calls.cancellations import Cancellations
from toolbay.calls.catalog import Catalog
from toolbay.calls.delivery import SANDBOX_ENDED, Delivered, deliver, outcome_unknown
from toolbay.calls.gate import Gate, described, require_safe_agent
from toolbay.calls.handlers import IN_THE_SERVICE, serve
from toolbay.calls.metering import meter_process
from toolbay.calls.metrics import Metrics
from toolbay.calls.result import add_changes
from toolbay.core.errors import Problem
from toolbay.policy.masking import masked_data
from toolbay.schemas.events import Actor, Clipper, EventType, thinned
from toolbay.schemas.records import IdempotencyRecord
from toolbay.schemas.results import CallError, CallResult, ToolResult
from toolbay.sessions.session import LiveSession
from toolbay.store.journal_reader import JournalReader
from toolbay.store.statements import Change
from toolbay_agent.definition import Risk, Tool
from toolbay_agent.errors import ErrorCode
from toolbay_agent.text.budget import with_notices
from toolbay_agent.wire import Streams

_REFUSED_CHARS = 256
_INLINE_MASKING_CHARS = 64 * 1024
_STARTS_A_COMMAND = {"bash", "custom.run", "exec.run", "processes.start", "terminal.open"}
_WAITS_FOR_A_COMMAND = {"bash", "custom.run", "exec.run"}
_NAMES_WHAT_RUNS_ON = {"bash": "process_id", "custom.run": "process_id", "processes.start": "id"}


@dataclass(frozen=True)
class Pipeline:
    gate: Gate
    idempotency: Idempotency
    cancellations: Cancellations
    keys: Keys
    journal: JournalReader
    metrics: Metrics
    catalog: Catalog

    async def run(self, call: Call) -> CallResult:
        """Take a call to its end. If this is cancelled, the call is stopped, and still journalled."""
        with call.session.activity():
            try:
                channel = await self.admit(call)
            except CallFailed as refusal:
                return await self.refuse(call, refusal)
            running = call.session.track(call.id, self._send(call, channel))
            try:
                return await asyncio.shield(running)
            except asyncio.CancelledError:
                call.is_awaited = False
                if not call.session.is_closing:
                    call.stop(
                        CallFailed("cancelled", "The call was cancelled: its caller hung up or lost its key.")
                    )
                raise

    async def run_claimed(self, call: Call, claim: IdempotencyRecord) -> CallResult:
        """The same under an idempotency key, where an earlier attempt may have reached the agent."""
        call.claim = claim
        conclusion = None
        async with self.cancellations.watching(call):
            if claim.call_id is not None:
                call.id = claim.call_id
                with call.session.activity():
                    conclusion = await self._resume(call, claim.boot_id)
            return conclusion or await self.run(call)

    async def _resume(self, call: Call, boot_id: str | None) -> CallResult | None:
        """What became of an earlier attempt, or None if it never reached the agent."""
        session = call.session
        while True:
            channel = await session.channel()
            await session.finished(call.id)
            stored = await self.idempotency.of_call(call.id)
            if packed := stored and self.idempotency.result_of(stored):
                return CallResult.unpack(packed)
            # On a newer connection it may have been collected since the store was read.
            if channel.failure is None:
                break
        if boot_id == IN_THE_SERVICE:
            return await self.conclude(call, outcome_unknown("The service stopped"))
        if channel.boot_id != boot_id:
            return await self.conclude(call, outcome_unknown(SANDBOX_ENDED))
        if call.wire_id in channel.known_calls:
            return await asyncio.shield(session.track(call.id, self._collect(call, channel)))
        return await self.conclude(call, call.stopped) if call.stopped else None

    async def admit(self, call: Call) -> Channel:
        """Raises CallFailed for a refusal, and a Problem if the sandbox can't take a call now."""
        call.session.require_usable()
        await call.session.require_room(is_rescue=call.definition.is_rescue)
        _check_budgets(call)
        async with call.admitting():
            await self.gate.admit(call)
            channel = await call.session.channel(call.actor)
        require_safe_agent(call, channel)
        # No await between this check and the count, so that racing calls can't overdraw.
        _check_budgets(call)
        for meter in call.meters:
            meter.calls += 1
        return channel

    async def refuse(self, call: Call, refusal: CallFailed) -> CallResult:
        conclusion = _conclusion(call, refusal)
        arguments = described(call)
        if refusal.code == "budget_exceeded":
            # No budget bounds these, so they must not be a way to fill the journal.
            arguments = Clipper(_REFUSED_CHARS, call.session.masker).fields(arguments)
        data = {"arguments": arguments, "error": conclusion.result.error}
        await call.record(EventType.CALL_DENIED, data, self._keeping(call, conclusion))
        self.metrics.count_call(call.session.tenant.name, call.name, refusal.code, None)
        return conclusion

    async def record_started(self, call: Call, channel: Channel) -> None:
        """Put a call on record. One that can change anything is not sent until that is committed."""
        also = self.keys.saving_use(call.actor.key_id) if call.actor else []
        if call.claim is not None:
            call.claim.call_id = call.id
            call.claim.boot_id = IN_THE_SERVICE if self.catalog.handler_of(call) else channel.boot_id
            also += self.idempotency.storing(call.claim)
        if call.definition.risk is not Risk.READ:
            call.session.record.is_unchanged = False
        stored = call.record(EventType.CALL_STARTED, {"arguments": described(call)}, also)
        if also or not (isinstance(call.definition, Tool) and call.definition.risk is Risk.READ):
            await stored

    async def conclude(self, call: Call, end: Delivered | CallFailed) -> CallResult:
        conclusion, stored = self.record_end(call, end)
        await stored
        return conclusion

    def record_end(self, call: Call, end: Delivered | CallFailed) -> tuple[CallResult, asyncio.Future[None]]:
        if isinstance(end, Delivered):
            call.session.note_cwd(end.reply.cwd)
        conclusion = _conclusion(call, end)
        result = conclusion.result
        data = {
            name: getattr(result, name)
            for name in ("ok", "error", "output", "truncated", "data", "duration_ms")
        }
        data["data"] = thinned(result.data)
        if result.changes:
            data["changes"] = result.changes
        also = self._keeping(call, conclusion) + (
            self.keys.saving_use(call.actor.key_id) if call.actor else []
        )
        self.metrics.count_call(
            call.session.tenant.name,
            call.name,
            result.error.code if result.error else "ok",
            result.duration_ms,
        )
        return conclusion, call.record(EventType.CALL_FINISHED, data, also)

    def recover(self, session: LiveSession, channel: Channel | None) -> None:
        """Collect the calls that an agent ran on with while nobody was listening, and finish in the journal
        those that no agent has any more. There is no channel if the sandbox is not running."""
        known = {f"call_{wire_id.hex()}" for wire_id in channel.known_calls} if channel else set()
        for call_id in known | session.open_calls.abandoned:
            if not session.is_tracking(call_id):
                session.track(call_id, self._recover(session, channel, call_id, call_id in known))

    async def _recover(
        self, session: LiveSession, channel: Channel | None, call_id: str, is_known: bool
    ) -> CallResult | None:
        started = await self.journal.unfinished(session.id, call_id)
        if started is None:
            session.open_calls.forget(call_id)
            if channel and is_known:
                with contextlib.suppress(ChannelClosed):
                    wire_id = bytes.fromhex(call_id.removeprefix("call_"))
                    (await channel.start(wire_id, "control.none", b"{}", Streams.KEPT)).close()
            return None
        call = Call(
            id=call_id,
            session=session,
            definition=self.catalog.running_in_agent(started["tool"]),
            arguments=None,
            actor=started["actor"] and Actor(**started["actor"]),
            claim=await self.idempotency.of_call(call_id),
            meters=[session.meter],
            is_awaited=False,
        )
        if channel and is_known:
            async with self.cancellations.watching(call):
                return await self._collect(call, channel)
        if channel and call.claim and call.claim.boot_id == channel.boot_id:
            return None  # It never reached the agent, so a repeat can still run it.
        was_sent = call.claim and call.claim.boot_id != IN_THE_SERVICE
        cause = SANDBOX_ENDED if was_sent else "The service or the sandbox stopped"
        return await self.conclude(call, outcome_unknown(cause))

    async def _send(self, call: Call, channel: Channel) -> CallResult:
        # The gate may have taken minutes, so a repeat's sandbox may have ended since it was last looked at.
        if call.claim is not None and call.claim.boot_id not in (None, channel.boot_id):
            return await self.conclude(call, outcome_unknown(SANDBOX_ENDED))
        await self.record_started(call, channel)
        return await self._collect(call, channel)

    async def _collect(self, call: Call, channel: Channel) -> CallResult:
        end: Delivered | CallFailed
        try:
            with _timed(call):
                handler = self.catalog.handler_of(call)
                end = await (serve(call, handler) if handler else deliver(call, channel))
        except CallFailed as failure:
            end = failure
        if isinstance(end, Delivered):
            _meter_what_runs_on(call, end.reply.data)
            if (masker := call.session.masker) and len(end.reply.output) > _INLINE_MASKING_CHARS:
                throttle = call.session.tenant.throttle
                end.masked_data = await throttle.on_thread(masked_data, end.reply.data, masker)
        try:
            conclusion = await self.conclude(call, end)
        except Problem as problem:
            # Unacknowledged, the result stays with the agent for a repeat or the next connection.
            problem.detail += " The call did run."
            raise
        if call.exchange is not None:
            call.exchange.close()
        return conclusion

    def _keeping(self, call: Call, conclusion: CallResult) -> list[Change]:
        return [] if call.claim is None else self.idempotency.storing(call.claim, conclusion.pack_to_keep())


def _check_budgets(call: Call) -> None:
    for meter in call.meters:
        if reason := meter.refusal(is_command=call.runs_as in _STARTS_A_COMMAND):
            raise CallFailed("budget_exceeded", f"{reason} Nothing was run.")


@contextlib.contextmanager
def _timed(call: Call) -> Iterator[None]:
    with contextlib.ExitStack() as stack:
        for meter in call.meters if call.runs_as in _WAITS_FOR_A_COMMAND else ():
            stack.enter_context(meter.timing(lambda why: call.stop(_out_of_time(why))))
        yield


def _meter_what_runs_on(call: Call, data: object) -> None:
    """Only under a budget, since it takes a look at the sandbox twice a second."""
    if field := _NAMES_WHAT_RUNS_ON.get(call.runs_as):
        process_id = getattr(data, field, None)
        if process_id and any(meter.budget.command_ms is not None for meter in call.meters):
            call.session.spawn(meter_process(call, process_id))


def _out_of_time(why: str) -> CallFailed:
    return CallFailed("budget_exceeded", f"{why} The command was killed.")


def _conclusion(call: Call, end: Delivered | CallFailed) -> CallResult:
    reply = end.reply if isinstance(end, Delivered) else None
    if isinstance(end, Delivered) and end.reply.error and end.reply.error.code is ErrorCode.CANCELLED:
        end = call.stopped or outcome_unknown("The connection to the sandbox broke")
    fields: dict[str, Any]
    if isinstance(end, CallFailed):
        error = CallError(code=end.code, message=end.message)
        fields = {"output": end.message, "error": error, "truncated": False, "untrusted": False, "data": None}
    else:
        fields = _from_reply(call, end)
    if reply is not None and (reply.changes or reply.checkpoint_fault):
        add_changes(fields, call, reply)
    if isinstance(call.definition, Tool):
        if call.is_awaited and (notice := call.session.take_notice()):
            call.warn("sandbox_restarted", notice)
        for meter in call.meters if not isinstance(end, CallFailed) else ():
            for warning in meter.warnings():
                call.warn("budget", warning)
        fields["output"] = with_notices(fields["output"], *(warning.message for warning in call.warnings))
    result = ToolResult.model_construct(
        **fields,
        ok=fields["error"] is None,
        warnings=call.warnings,
        call_id=call.id,
        duration_ms=round((time.perf_counter() - call.began) * 1000, 3),
    )
    return CallResult(result, end.items if isinstance(end, Delivered) else [])


def _from_reply(call: Call, delivered: Delivered) -> dict[str, Any]:
    reply, masker, definition = delivered.reply, call.session.masker, call.definition
    is_tool = isinstance(definition, Tool)
    return {
        "output": masker.text(reply.output),
        "error": reply.error and CallError(code=reply.error.code, message=masker.text(reply.error.message)),
        "truncated": reply.truncated,
        "untrusted": not isinstance(definition, Tool) or definition.untrusted or reply.error is not None,
        "data": (delivered.masked_data or masked_data(reply.data, masker))
        if is_tool and masker
        else reply.data,
    }
