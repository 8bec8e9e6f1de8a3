"""A TCP connection inside a sandbox. Its other end is `toolbay_agent.socket_relay`."""

import asyncio
import contextlib
from collections.abc import Iterator
from typing import Self

from toolbay.backends.agent.channel import Channel, ChannelClosed, Exchange
from toolbay.backends.agent.replies import parse_reply
from toolbay.core.errors import Problem
from toolbay.core.types import adapter
from toolbay_agent import socket_relay, wire
from toolbay_agent.definition import A, Operation
from toolbay_agent.wire import Kind

_PIDS_PER_TUNNEL = 4
_OPENED, _ENDED, _CLOSE = map(wire.dump, (socket_relay.OPENED, socket_relay.ENDED, socket_relay.CLOSE))


def max_tunnels(setting: int, pids: int) -> int:
    """Cap the number of tunnels. Each takes a thread in the sandbox, and must leave room for its commands."""
    return min(setting, pids // _PIDS_PER_TUNNEL)


class TunnelBroken(ConnectionError):
    """The peer in the sandbox reset the connection, or the channel ended."""


class Tunnel:
    """A byte stream. One task may read while another writes. Each way buffers at most `wire.WINDOW_BYTES`.

    It takes a thread in the sandbox for as long as it is open. Its owner must `close` it, or use `with`.
    """

    def __init__(self, channel: Channel, exchange: Exchange) -> None:
        self.bytes_read = self.bytes_written = 0
        self._channel = channel
        self._exchange = exchange
        self._read_ended = self._write_ended = False

    @classmethod
    async def open(
        cls, channel: Channel, operation: Operation[A, socket_relay.Relayed], arguments: A
    ) -> Self:
        """Start an operation that ends in `relay`. Raises a Problem if it fails first, or TunnelBroken."""
        payload = adapter(operation.arguments).dump_json(arguments, exclude_defaults=True)
        with _as_broken():
            exchange = await channel.tunnel(operation.name, payload)
            try:
                async with asyncio.timeout(channel.patience_s):
                    first = await exchange.receive()
                if first is None and (
                    error := parse_reply(await exchange.result(), socket_relay.Relayed, channel).error
                ):
                    raise Problem(error.code, error.message)
                if first is None or (first.kind, first.payload) != (Kind.EVENT, _OPENED):
                    raise channel.fail_protocol("it did not open a tunnel in due form")
            except BaseException as failure:
                exchange.close()
                if isinstance(failure, TimeoutError):
                    raise TunnelBroken("the sandbox did not open the connection in time") from None
                raise
        return cls(channel, exchange)

    @property
    def unread_bytes(self) -> int:
        """What has come from the peer and waits in the service."""
        return self._exchange.unread_bytes

    async def read(self) -> bytes:
        """Read the next bytes, or b"" once the peer's stream has ended."""
        with _as_broken():
            while not self._read_ended:
                if (frame := await self._exchange.receive()) is None:
                    raise TunnelBroken("the connection was reset in the sandbox")
                if frame.kind is Kind.DATA and frame.payload:
                    self.bytes_read += len(frame.payload)
                    return frame.payload
                if frame.payload != _ENDED:
                    raise self._channel.fail_protocol("it sent a malformed event")
                self._read_ended = True
        return b""

    async def write(self, data: bytes) -> None:
        """Send bytes, waiting while the peer is behind."""
        if self._exchange.finished:
            raise TunnelBroken("the connection was closed in the sandbox")
        with _as_broken():
            await self._exchange.send_bytes(data)
        self.bytes_written += len(data)

    async def write_eof(self) -> None:
        """Half-close: the peer reads to an end, and may go on sending."""
        if not self._write_ended:
            self._write_ended = True
            with _as_broken():
                await self._exchange.send(Kind.END)

    async def finish(self) -> None:
        """Wait until all that was written is with the peer, and close cleanly. Never raises.

        It waits for as long as the peer does not read, or after `write_eof` does not close.
        """
        with contextlib.suppress(ChannelClosed):
            if not self._write_ended:
                self._write_ended = True
                await self._exchange.send(Kind.EVENT, _CLOSE)
            while await self._exchange.receive() is not None:
                pass
        self.close()

    async def ended(self) -> None:
        """Wait until the connection is over, cleanly or not. Reads nothing, and never raises."""
        with contextlib.suppress(ChannelClosed):
            await self._exchange.result()

    def close(self) -> None:
        """Close at once. Unless the connection is over, the peer gets a reset and loses unread data."""
        self._exchange.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


@contextlib.contextmanager
def _as_broken() -> Iterator[None]:
    try:
        yield
    except ChannelClosed as error:
        raise TunnelBroken(str(error)) from None
