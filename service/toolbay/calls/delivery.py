"""Delivers a call to the sandbox agent and gets its reply, reconnecting as needed but running it once."""

import asyncio
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from toolbay.backends.agent.channel import AgentFault, Channel, ChannelClosed, Exchange
from toolbay.backends.agent.replies import Reply, parse_reply
from toolbay.backends.problems import unreachable
from toolbay.calls.call import Call, CallFailed
from toolbay.core.buffers import NO_ROOM, Buffers
from toolbay.core.interrupts import Alarms, Timeout
from toolbay.core.pacing import paced
from toolbay.schemas.sessions import CheckpointMode
from toolbay_agent import wire
from toolbay_agent.definition import Tool
from toolbay_agent.models.checkpoints import AUTO_SCAN_S
from toolbay_agent.wire import Frame, Kind, Streams

SANDBOX_ENDED = "The sandbox died or had to be restarted"

_GRACE_S = 5.0
_LONGEST_CALL_MS = 24 * 3600 * 1000
_MAX_OUTPUT_BYTES = 192 * 1024 * 1024


@dataclass
class Delivered:
    reply: Reply[Any]
    items: list[Frame]
    """What a raw operation streamed."""
    masked_data: Any = None
    """The reply's data, if it has been masked ahead of time."""


async def deliver(call: Call, channel: Channel, deadlines: Alarms) -> Delivered:
    """Run a call. Raises CallFailed if no reply will come, or a Problem if the back end is unreachable."""
    limit_s = _time_limit_ms(call) / 1000
    if call.session.record.spec.checkpoints is CheckpointMode.AUTO:
        limit_s += 2 * AUTO_SCAN_S
    boot_id = channel.boot_id
    try:
        with Timeout(deadlines, limit_s + _GRACE_S):
            while True:
                try:
                    return await _attempt(call, channel)
                except AgentFault as error:
                    call.session.restart_soon()
                    raise outcome_unknown(
                        f"The sandbox's agent failed ({error}), and is being restarted"
                    ) from None
                except ChannelClosed:
                    found = await call.session.reconnect()
                if found is None:
                    record = call.session.record
                    raise outcome_unknown(f"The session was {record.state}", record.reason)
                if found.boot_id != boot_id:
                    raise outcome_unknown(SANDBOX_ENDED)
                channel = found
    except TimeoutError:
        was_silent = channel.failure is None and channel.is_silent
        if was_silent:
            # The next call must not be sent after this one, to a sandbox agent that may be frozen.
            channel.give_up("it fell silent during a call")
            call.session.restart_soon()
        # If the connection is to blame, the true result may be waiting, and a repeat must be able to get it.
        if channel.failure is not None and (call.claim is not None or not was_silent):
            raise unreachable(channel.failure) from None
        raise CallFailed(
            "timeout", f"No result came within {limit_s:g} s. The call may have had effects."
        ) from None


def outcome_unknown(cause: str, reason: str | None = None) -> CallFailed:
    return CallFailed(
        "outcome_unknown",
        f"{cause} during this call. It may have run wholly, in part or not at all, and Toolbay can't tell "
        f"which. Check before you repeat it. {reason or ''}".rstrip(),
    )


def _time_limit_ms(call: Call) -> int:
    if call.arguments is None:
        return _LONGEST_CALL_MS
    return call.definition.time_limit_ms(call.arguments, call.session.policy.for_agent)


async def _attempt(call: Call, channel: Channel) -> Delivered:
    """Send a call once. If the sandbox agent has it already, send only its id to get the stored reply."""
    wire_id, input_ = call.wire_id, None
    arguments: bytes | Iterator[bytes] = b"{}"
    if wire_id not in channel.known_calls:
        arguments, input_ = await call.wire_arguments(), call.input
        call.raise_if_stopped()
    streams = Streams.NONE if isinstance(call.definition, Tool) else Streams.KEPT
    exchange = call.exchange = await channel.start(
        wire_id, call.runs_as, arguments, streams, has_input=input_ is not None, grant=call.grant
    )
    if call.stopped:
        exchange.cancel()
    items: list[Frame] = []
    if streams is Streams.KEPT:
        sender = None if input_ is None else asyncio.create_task(_send(exchange, input_))
        try:
            with call.session.tenant.throttle.buffers() as buffers:
                items = await _collect(exchange, buffers)
        finally:
            if sender is not None:
                sender.cancel()
    return Delivered(parse_reply(await exchange.result(), call.definition.data, channel), items)


async def _send(exchange: Exchange, pieces: Sequence[bytes]) -> None:
    try:
        async for piece in paced(pieces):
            await exchange.send_bytes(piece)
        await exchange.send(Kind.END)
    except ChannelClosed:
        pass  # The receiver meets the same failure.


async def _collect(exchange: Exchange, buffers: Buffers) -> list[Frame]:
    """Receive the streamed output. It counts as tenant memory until the request has been answered."""
    items: list[Frame] = []
    size = 0
    try:
        while (item := await exchange.receive()) is not None:
            if size + (cost := wire.cost(item.payload)) > _MAX_OUTPUT_BYTES:
                raise CallFailed(
                    "too_large", f"The call was cancelled: its output passed {_MAX_OUTPUT_BYTES >> 20} MiB."
                )
            if not buffers.has_room(cost):
                raise CallFailed("too_large", f"The call began, and was cancelled for its output. {NO_ROOM}")
            buffers.add(cost)
            size += cost
            items.append(item)
    except BaseException:
        # The traceback would keep them.
        items.clear()
        buffers.add(-size)
        raise
    return items
