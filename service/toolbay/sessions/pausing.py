"""Keeps a session's files from changing while the back end copies them."""

import asyncio
import contextlib
import os
from collections.abc import AsyncIterator

from toolbay.backends.agent.channel import Channel, ChannelClosed, Exchange
from toolbay.backends.agent.replies import parse_reply
from toolbay.backends.base import Backend, Capability
from toolbay.core.errors import Code, Problem
from toolbay.schemas.sessions import SessionState
from toolbay.sessions.session import LiveSession
from toolbay_agent import wire
from toolbay_agent.errors import ErrorCode
from toolbay_agent.raw.snapshots import FREEZE, FREEZING_S, SILENCE_S

_HEARTBEAT_S = SILENCE_S / 6
_ADVICE = "Nothing was kept. Try again, or stop the session first."


@contextlib.asynccontextmanager
async def paused_for_copy(session: LiveSession, backend: Backend) -> AsyncIterator[None]:
    """Hold back new calls, and have the sandbox agent freeze a sandbox that the back end can't pause."""
    needs_freeze = (
        Capability.PAUSES not in backend.capabilities and session.record.state is SessionState.RUNNING
    )
    runs_unconnected = Capability.OUTLIVES_SERVICE in backend.capabilities
    if needs_freeze and runs_unconnected:
        await session.link.channel()
    async with session.link.paused() as channel, contextlib.AsyncExitStack() as stack:
        if needs_freeze and channel and (runs_unconnected or channel.failure is None):
            await stack.enter_async_context(_frozen(channel))
        yield


@contextlib.asynccontextmanager
async def _frozen(channel: Channel) -> AsyncIterator[None]:
    """Freeze the sandbox for the block. Raises a Problem if it ran on before the end."""
    exchange = await channel.start(os.urandom(wire.ID_BYTES), FREEZE.name, b"{}", wire.Streams.LIVE)
    with contextlib.closing(exchange):
        if not await _has_frozen(exchange, channel):
            yield
            return
        heartbeats = asyncio.create_task(_send_heartbeats(exchange))
        try:
            yield
        finally:
            heartbeats.cancel()
        if exchange.finished:
            raise Problem(Code.SANDBOX_FAILED, f"The sandbox did not stay paused for its copy. {_ADVICE}")


async def _has_frozen(exchange: Exchange, channel: Channel) -> bool:
    """Wait for the freeze. Returns False if the sandbox agent is too old for one."""
    try:
        async with asyncio.timeout(FREEZING_S + channel.patience_s):
            if await exchange.receive() is not None:
                return True
    except TimeoutError:
        cause = "Its agent did not answer."
    else:
        error = parse_reply(await exchange.result(), FREEZE.data, channel).error
        if error and error.code is ErrorCode.AGENT_OUTDATED:
            return False
        cause = error.message if error else "Its agent gave no reason."
    raise Problem(Code.SANDBOX_FAILED, f"The sandbox can't be paused for its copy. {cause} {_ADVICE}")


async def _send_heartbeats(exchange: Exchange) -> None:
    with contextlib.suppress(ChannelClosed):
        while not exchange.finished:
            await asyncio.sleep(_HEARTBEAT_S)
            await exchange.send(wire.Kind.DATA, b".")
