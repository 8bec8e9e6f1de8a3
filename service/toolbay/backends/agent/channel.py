"""The service's end of one connection to a sandbox agent. Nothing that arrives on it is trusted."""

import asyncio
import functools
import math
import os
from collections import deque
from collections.abc import Callable, Iterator
from itertools import chain
from typing import Annotated

from pydantic import BaseModel, Field, ValidationError
from pydantic_core import to_json

from toolbay.backends.base import Connection
from toolbay.core.pacing import paced, slices
from toolbay_agent import wire
from toolbay_agent.grant import DEFAULT_GRANT, Grant
from toolbay_agent.wire import Frame, Kind, ProtocolError, Streams

_MAX_BYTES_BEFORE_WELCOME = 4 * wire.MAX_RESULT_BYTES
_CHECKS_PER_PATIENCE = 5
_MAX_UNACKNOWLEDGED_BYTES = 64 * 1024


class _Welcome(BaseModel):
    boot_id: Annotated[str, Field(pattern=r"^[0-9a-z]{1,64}$")]
    calls: Annotated[
        list[Annotated[str, Field(pattern=r"^[0-9a-f]{32}$")]], Field(max_length=wire.MAX_KNOWN_CALLS)
    ]
    grants: bool = False


class ChannelClosed(Exception):
    """The connection ended. Calls that were under way may still be running, or may have finished."""

    is_agent_fault = False


class AgentSilent(ChannelClosed):
    """Nothing came for too long: the sandbox agent is frozen, or the connection has died silently."""

    is_agent_fault = True


class AgentFault(ChannelClosed):
    """The sandbox agent broke the protocol. Its sandbox needs a restart."""

    is_agent_fault = True


class Exchange:
    """One call on a channel. Whatever waits here raises ChannelClosed if the channel ends first."""

    def __init__(
        self,
        id_: bytes,
        connection: Connection,
        streams: Streams,
        acknowledge: Callable[[bytes, float], None],
    ) -> None:
        self.id = id_
        self.count: Callable[[int], None] = lambda size: None
        """Called with each change in the size of the items that wait to be received."""
        self._connection = connection
        self._streams = streams
        self._send_ack = acknowledge
        self._waiters: list[asyncio.Future[None]] = []
        self._inbox: deque[Frame] = deque()
        self._credit = wire.WINDOW_BYTES
        self._allowance = wire.WINDOW_BYTES if streams is Streams.LIVE else wire.MAX_KEPT_STREAM_BYTES
        self._owed = 0
        self._result: bytes | None = None
        self._failure: ChannelClosed | None = None
        self._abandoned = False

    @property
    def finished(self) -> bool:
        return self._result is not None or self._failure is not None

    @property
    def unread_bytes(self) -> int:
        """How much of a live stream waits to be received."""
        return wire.WINDOW_BYTES - self._allowance - self._owed

    async def send(self, kind: Kind, payload: bytes = b"") -> None:
        """Stream one item, once the sandbox agent has room for it. After the result it is dropped."""
        cost = 0 if kind is Kind.END else wire.cost(payload)
        while self._result is None and self._credit < cost:
            await self._change()
        if self._result is None:
            self._credit -= cost
            self._connection.write(wire.encode(kind, self.id, payload))
            await self._connection.drain()

    async def send_bytes(self, data: bytes) -> None:
        for start in range(0, len(data), wire.MAX_PAYLOAD_BYTES):
            await self.send(Kind.DATA, data[start : start + wire.MAX_PAYLOAD_BYTES])

    async def receive(self) -> Frame | None:
        """Receive the next DATA or EVENT, or None when only the result is left."""
        while self._result is None and not self._inbox:
            await self._change()
        if not self._inbox:
            return None
        frame = self._inbox.popleft()
        self.count(-len(frame.payload))
        self._owed += wire.cost(frame.payload)
        if self._owed >= wire.WINDOW_BYTES // 4 and not self.finished:
            self._connection.write(wire.encode_credit(self.id, self._owed))
            self._allowance += self._owed
            self._owed = 0
        return frame

    async def result(self) -> bytes:
        while self._result is None:
            await self._change()
        return self._result

    def cancel(self) -> None:
        """Ask the sandbox agent to stop. It still sends a result."""
        if not self.finished:
            self._connection.write(wire.encode(Kind.CANCEL, self.id))

    def close(self) -> None:
        """Finish with the call: stop it if it still runs, and let the sandbox agent forget its result."""
        if not self._abandoned:
            self._abandoned = True
            while self._inbox:
                self.count(-len(self._inbox.pop().payload))
            if self._result is None:
                self.cancel()
            self._acknowledge()

    def _change(self) -> asyncio.Future[None]:
        """Return a future for the next frame."""
        if self._failure is not None:
            raise self._failure
        if self._waiters:
            self._waiters = [waiter for waiter in self._waiters if not waiter.done()]
        self._waiters.append(waiter := asyncio.get_running_loop().create_future())
        return waiter

    def _wake(self) -> None:
        while self._waiters:
            if not (waiter := self._waiters.pop()).done():
                waiter.set_result(None)

    def _acknowledge(self) -> None:
        if self._abandoned and self._result is not None:
            self._send_ack(self.id, wire.cost(self._result) if self._streams is Streams.NONE else math.inf)

    def _deliver(self, frame: Frame) -> None:
        if frame.kind is Kind.RESULT:
            self._result = frame.payload
            self._acknowledge()
        elif frame.kind is Kind.CREDIT and 0 < wire.credit_of(frame) <= wire.WINDOW_BYTES - self._credit:
            self._credit += wire.credit_of(frame)
        elif frame.kind in (Kind.DATA, Kind.EVENT) and self._streams is not Streams.NONE:
            self._allowance -= wire.cost(frame.payload)
            if self._allowance < 0:
                raise ProtocolError("it streamed more than it had credit for")
            if not self._abandoned:
                self._inbox.append(frame)
                self.count(len(frame.payload))
        else:
            raise ProtocolError(f"it sent a {frame.kind.name} frame out of turn")
        self._wake()

    def _fail(self, failure: ChannelClosed) -> None:
        self._failure = failure
        self._wake()


class Channel:
    """Carries any number of calls at once, and ends when the sandbox agent misbehaves or falls silent."""

    def __init__(self, connection: Connection, patience_s: float) -> None:
        self.boot_id = ""
        self.applies_grants = False
        """Whether the sandbox agent is new enough to do so."""
        self.known_calls: set[bytes] = set()
        """The calls sent to the sandbox agent, on any connection, that it has not been told to forget."""
        self.failure: ChannelClosed | None = None
        self.is_paused = False
        """The back end has paused the sandbox, so silence is no fault."""
        self._connection = connection
        self.patience_s = patience_s
        self._decoder = wire.Decoder(wire.MAX_RESULT_BYTES)
        self._exchanges: dict[bytes, Exchange] = {}
        self._tunnels: set[bytes] = set()
        self._long_message_lock = asyncio.Lock()
        self._reader: asyncio.Task[None] | None = None
        self._watchdog: asyncio.TimerHandle | None = None
        self._silent_checks = 0
        self._pinged = False
        self._acks = b""
        self._unacknowledged_bytes = 0.0

    @property
    def open_calls(self) -> int:
        return len(self._exchanges) - len(self._tunnels)

    @property
    def is_silent(self) -> bool:
        """Whether a ping has gone unanswered for a while."""
        return self._silent_checks > 1

    async def open(self, patience_s: float) -> None:
        """Start an epoch. If this raises, the connection is closed."""
        try:
            async with asyncio.timeout(patience_s):
                await self._handshake()
        except TimeoutError:
            raise self._end(AgentSilent("it did not answer the greeting")) from None
        except ProtocolError as error:
            raise self._end(AgentFault(str(error))) from None
        except BaseException:
            self.close()
            raise
        self._reader = asyncio.create_task(self._read())

    async def start(
        self,
        id_: bytes,
        operation: str,
        arguments: bytes | Iterator[bytes],
        streams: Streams = Streams.NONE,
        *,
        has_input: bool = False,
        grant: Grant = DEFAULT_GRANT,
    ) -> Exchange:
        """Send a call, given its arguments as JSON. The caller must close the exchange."""
        head = _head(operation, streams, has_input)
        if grant is not DEFAULT_GRANT:
            head += b',"grant":' + to_json(grant.to_wire())
        head += b',"arguments":'
        if isinstance(arguments, bytes):
            if len(head) + len(arguments) < wire.MAX_PAYLOAD_BYTES:
                request = b"%b%b}" % (head, arguments)
                return self._finish_sending(id_, wire.encode(Kind.CALL, id_, request), streams)
            arguments = slices(arguments)
        # Shielded, since the sandbox agent can't take another long message until this one is whole.
        sending = asyncio.create_task(self._send_long(id_, chain([head], arguments, [b"}"]), streams))
        try:
            return await asyncio.shield(sending)
        except asyncio.CancelledError:
            sending.add_done_callback(_abandon)
            raise

    async def tunnel(self, operation: str, arguments: bytes) -> Exchange:
        """Start a live stream that carries traffic. It is no call, so its owner must bound their number."""
        exchange = await self.start(os.urandom(wire.ID_BYTES), operation, arguments, Streams.LIVE)
        if not exchange.finished:
            self._tunnels.add(exchange.id)
        return exchange

    def fail_protocol(self, reason: str) -> AgentFault:
        """End the channel because of something that the sandbox agent did."""
        self._end(failure := AgentFault(reason))
        return failure

    def give_up(self, reason: str) -> ChannelClosed:
        """End the channel because of something that the sandbox agent did not do."""
        return self._end(AgentSilent(reason))

    def close(self) -> None:
        self._end(ChannelClosed("the connection was closed"))

    def diagnostics(self) -> str:
        return self._connection.diagnostics()

    async def _handshake(self) -> None:
        nonce = os.urandom(wire.ID_BYTES)
        self._decoder.skip_to(Kind.WELCOME, nonce)
        self._connection.write(wire.greeting(nonce))
        received = 0
        while (welcome := next(iter(self._decoder), None)) is None:
            if not (data := await self._connection.read()):
                raise ChannelClosed("the connection ended before the agent answered")
            if (received := received + len(data)) > _MAX_BYTES_BEFORE_WELCOME:
                raise ProtocolError("it sent noise instead of an answer to the greeting")
            self._decoder.feed(data)
        fields = wire.load(welcome.payload)
        if fields.get("protocol") != wire.PROTOCOL_VERSION:
            raise ProtocolError(f"it does not speak protocol {wire.PROTOCOL_VERSION}")
        try:
            checked = _Welcome.model_validate(fields)
        except ValidationError:
            raise ProtocolError("its answer to the greeting is malformed") from None
        self.boot_id, self.known_calls = checked.boot_id, set(map(bytes.fromhex, checked.calls))
        self.applies_grants = checked.grants

    async def _send_long(self, id_: bytes, pieces: Iterator[bytes], streams: Streams) -> Exchange:
        async with self._long_message_lock:
            self._arm_watchdog()
            unsent = b""
            async for piece in paced(pieces):
                *parts, unsent = slices(unsent + piece, wire.MAX_PAYLOAD_BYTES)
                for part in parts:
                    self._connection.write(wire.encode(Kind.PART, id_, part))
                    await self._connection.drain()
            return self._finish_sending(id_, wire.encode(Kind.CALL, id_, unsent), streams)

    def _finish_sending(self, id_: bytes, call_frame: bytes, streams: Streams) -> Exchange:
        if self.failure is not None:
            raise self.failure
        exchange = self._exchanges[id_] = Exchange(id_, self._connection, streams, self._acknowledge)
        self.known_calls.add(id_)
        self._connection.write(self._acks + call_frame)
        self._acks, self._unacknowledged_bytes = b"", 0
        self._arm_watchdog()
        return exchange

    def _acknowledge(self, id_: bytes, kept_bytes: float) -> None:
        """Queue an ACK for the next call, unless much is kept. Alone it would wake Docker and the sandbox."""
        self.known_calls.discard(id_)
        self._acks += wire.encode(Kind.ACK, id_)
        self._unacknowledged_bytes += kept_bytes
        if self._unacknowledged_bytes > _MAX_UNACKNOWLEDGED_BYTES:
            self._send_acks()

    def _send_acks(self) -> None:
        if self._acks:
            self._connection.write(self._acks)
        self._acks, self._unacknowledged_bytes = b"", 0

    async def _read(self) -> None:
        try:
            await self._connection.pump(self._receive)
        finally:
            self._end(ChannelClosed("the connection to the sandbox ended"))

    def _receive(self, data: bytes | memoryview) -> None:
        if self.failure is None:
            try:
                self._decoder.feed(data)
                for frame in self._decoder:
                    self._silent_checks = 0
                    self._route(frame)
            except ProtocolError as error:
                self._end(AgentFault(str(error)))

    def _route(self, frame: Frame) -> None:
        if frame.kind is Kind.PONG and self._pinged:
            self._pinged = False
        elif exchange := self._exchanges.get(frame.id):
            exchange._deliver(frame)
            if frame.kind is Kind.RESULT:
                del self._exchanges[frame.id]
                self._tunnels.discard(frame.id)
        else:
            raise ProtocolError("it answered a call that was never made")

    def _arm_watchdog(self) -> None:
        if self._watchdog is None and self.failure is None:
            interval_s = self.patience_s / _CHECKS_PER_PATIENCE
            self._watchdog = asyncio.get_running_loop().call_later(interval_s, self._check_liveness)

    def _check_liveness(self) -> None:
        # Counts checks rather than seconds, so that a stall here is not blamed on the sandbox agent.
        self._watchdog = None
        # Tunnels may stay open for good, and must not have an idle or paused sandbox pinged.
        if not (self.open_calls or self._pinged or self._long_message_lock.locked()):
            self._silent_checks = 0
            return
        self._silent_checks = 0 if self.is_paused else self._silent_checks + 1
        if self._silent_checks > _CHECKS_PER_PATIENCE:
            self.give_up(f"it was silent for {self.patience_s:g} s")
            return
        if not self._pinged:
            self._pinged = True
            self._connection.write(wire.encode(Kind.PING, wire.NO_ID))
        self._arm_watchdog()

    def _end(self, failure: ChannelClosed) -> ChannelClosed:
        if self.failure is None:
            self.failure = failure
            self._send_acks()
            self._connection.close()
            if self._watchdog is not None:
                self._watchdog.cancel()
            if self._reader is not None:
                self._reader.cancel()
            for exchange in self._exchanges.values():
                exchange._fail(failure)
            self._exchanges.clear()
            self._tunnels.clear()
        return self.failure


@functools.lru_cache(256)
def _head(operation: str, streams: Streams, has_input: bool) -> bytes:
    """Encode a request up to its arguments."""
    return wire.dump({"operation": operation, "streams": streams, "has_input": has_input})[:-1]


def _abandon(sending: asyncio.Task[Exchange]) -> None:
    if not sending.cancelled() and sending.exception() is None:
        sending.result().close()
