"""A raw operation as a route sees it: streaming, or recorded whole."""

import asyncio
import contextlib
import re
from collections.abc import AsyncIterable, AsyncIterator, Iterator
from typing import Generic, TypeVar

from pydantic import ValidationError

from toolbay.backends.agent.channel import AgentFault, Channel, ChannelClosed, Exchange
from toolbay.backends.agent.replies import parse_reply
from toolbay.calls.call import Call, CallFailed
from toolbay.calls.delivery import Delivered
from toolbay.calls.pipeline import Pipeline, acknowledge
from toolbay.calls.result import build_result
from toolbay.core.errors import Code, Problem, problem_named
from toolbay.core.types import adapter
from toolbay.schemas.events import EventType
from toolbay.schemas.results import CallResult, ToolResult
from toolbay_agent import wire
from toolbay_agent.definition import D, InputKind
from toolbay_agent.models.checkpoints import Changes
from toolbay_agent.wire import Frame, Kind, Streams

E = TypeVar("E")

_OPEN_TIMEOUT_FACTOR = 6
_MAX_TYPED_BYTES = 64 * 1024
_ERASE_LINE = b"\x15"
_LINE_END = re.compile(rb"[\r\n]")


def _data_of(result: ToolResult, kind: type[D]) -> D:
    if result.error is not None:
        raise problem_named(result.error.code, result.error.message)
    return adapter(kind).validate_python(result.data)


def _item(frame: Frame, events: type[E] | None) -> bytes | E | None:
    """Decode a frame as bytes or an event. None if it is an event of another type."""
    if frame.kind is Kind.DATA:
        return frame.payload
    with contextlib.suppress(ValidationError):
        return None if events is None else adapter(events).validate_json(frame.payload)
    return None


class Recording(Generic[D]):
    """An operation that has succeeded, with all that it streamed."""

    def __init__(self, result: CallResult, data: type[D]) -> None:
        self.data = _data_of(result.result, data)
        self.changes = result.result.changes
        self._frames = result.items

    def items(self, events: type[E]) -> Iterator[bytes | E]:
        for frame in self._frames:
            if (item := _item(frame, events)) is None:
                raise Problem(Code.SANDBOX_FAILED, "The sandbox's agent sent a malformed event.")
            yield item


class Stream(Generic[D]):
    """A running operation. Everything here raises a Problem if it or the sandbox fails, and nothing else.

    Each direction has a bounded window, so an operation that streams both ways needs a sender and a
    receiver side by side.
    """

    _exchange: Exchange

    def __init__(self, call: Call, channel: Channel, pipeline: Pipeline) -> None:
        self._call = call
        self._channel = channel
        self._pipeline = pipeline
        self._typed = b"" if call.definition.input is InputKind.KEYSTROKES else None
        self._end: tuple[CallResult, asyncio.Future[None]] | None = None

    @property
    def changes(self) -> Changes | None:
        """What an automatic checkpoint found, once the operation has ended."""
        return self._end[0].result.changes if self._end else None

    async def start(self) -> None:
        call = self._call
        buffers = call.session.tenant.throttle.buffers()
        buffers.require_room(wire.WINDOW_BYTES)
        await self._pipeline.record_started(call, self._channel)
        arguments = call.json_arguments()
        with self._channel_problems():
            call.exchange = self._exchange = await self._channel.start(
                call.wire_id, call.name, arguments, Streams.LIVE, grant=call.grant
            )
        self._exchange.count = buffers.add

    async def send(self, data: bytes) -> None:
        """Stream bytes to the sandbox agent. Once the operation has ended they are dropped."""
        with self._channel_problems():
            if self._typed is not None:
                await self._check_keystrokes(self._typed, data)
            await self._exchange.send_bytes(data)

    async def emit(self, event: object) -> None:
        """Stream a dataclass or a dict to the sandbox agent, in order with the bytes."""
        with self._channel_problems():
            await self._exchange.send(Kind.EVENT, wire.dump(event))

    async def end(self) -> None:
        with self._channel_problems():
            await self._exchange.send(Kind.END)

    async def send_all(self, chunks: AsyncIterable[bytes]) -> None:
        """Stream the chunks and then the end. Stops early if the operation does."""
        async for chunk in chunks:
            await self.send(chunk)
            if self._exchange.finished:
                break
        await self.end()

    async def receive(self, events: type[E] | None = None) -> bytes | E | None:
        """Get the next bytes, or the next event of the given type; None once the operation has succeeded."""
        with self._channel_problems():
            frame = await self._exchange.receive()
        if frame is None:
            await self.result()
            return None
        if (item := _item(frame, events)) is None:
            raise self.protocol_error("it sent a malformed event")
        return item

    async def event(self, kind: type[E]) -> E:
        """Get the event that opens the stream, which a healthy sandbox agent sends at once."""
        patience_s = _OPEN_TIMEOUT_FACTOR * self._channel.patience_s
        try:
            async with asyncio.timeout(patience_s):
                item = await self.receive(kind)
        except TimeoutError:
            raise self._lost(ChannelClosed(f"the agent did not open it within {patience_s:g} s")) from None
        if item is None or isinstance(item, bytes):
            raise self.protocol_error("it left out an event")
        return item

    async def chunks(self) -> AsyncIterator[bytes]:
        """Yield the rest of a stream that contains only bytes."""
        while isinstance(item := await self.receive(), bytes):
            yield item

    async def result(self) -> D:
        kind: type[D] = self._call.definition.data
        with self._channel_problems():
            reply = parse_reply(await self._exchange.result(), kind, self._channel)
        result, stored = self._finish(Delivered(reply, []))
        await asyncio.shield(stored)
        return _data_of(result.result, kind)

    def protocol_error(self, reason: str) -> Problem:
        """Build the Problem for a protocol violation by the sandbox agent. Its sandbox will be restarted."""
        return self._lost(self._channel.fail_protocol(reason))

    def close(self) -> None:
        self._finish(CallFailed("cancelled", "The stream was closed."))
        acknowledge(self._call)

    def _finish(self, end: Delivered | CallFailed) -> tuple[CallResult, asyncio.Future[None]]:
        if self._end is None:
            if self._typed:
                self._call.record(EventType.CALL_INPUT, {"input": self._typed.decode(errors="replace")})
            result = build_result(self._call, end)
            self._end = result, self._pipeline.record_finished(self._call, result)
        return self._end

    async def _check_keystrokes(self, typed: bytes, data: bytes) -> None:
        """Pass each terminal line through the rules and the journal before its end reaches the program."""
        self._typed = typed = typed + data
        if not _LINE_END.search(data) and len(typed) < _MAX_TYPED_BYTES:
            return
        self._typed = _LINE_END.split(typed)[-1] if _LINE_END.search(data) else b""
        call, seen = self._call, {"input": typed.decode(errors="replace")}
        try:
            if call.session.policy.rules:
                await self._pipeline.gate.admit_input(call, "terminal.input", seen)
        except CallFailed as refusal:
            self._typed = b""
            await self._exchange.send_bytes(_ERASE_LINE)
            error = {"code": refusal.code, "message": refusal.message}
            await call.record(EventType.CALL_DENIED, {"arguments": seen, "error": error})
            raise problem_named(refusal.code, refusal.message) from None
        await call.record(EventType.CALL_INPUT, seen)

    @contextlib.contextmanager
    def _channel_problems(self) -> Iterator[None]:
        try:
            yield
        except ChannelClosed as error:
            raise self._lost(error) from None

    def _lost(self, error: ChannelClosed) -> Problem:
        cause = f"The stream broke off: {error}."
        if isinstance(error, AgentFault):
            cause = f"The sandbox's agent failed ({error}), and is being restarted."
            self._call.session.restart_soon()
        self._finish(CallFailed("outcome_unknown", cause))
        return Problem(Code.SANDBOX_FAILED, f"{cause} Whether the call took effect is not known.")
