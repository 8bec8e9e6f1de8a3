"""One request or WebSocket of a visitor, and its connection to the app."""

import asyncio
import contextlib
from collections.abc import AsyncIterator

from toolbay.backends.agent.tunnel import Tunnel, TunnelBroken
from toolbay.core.errors import Code, Problem
from toolbay.core.types import now
from toolbay.schemas.sessions import SessionState
from toolbay.sessions.previews.manager import LivePreview, Previews
from toolbay_agent.errors import ErrorCode
from toolbay_agent.raw.ports import CONNECT, ConnectArguments

MAX_STALL_S = 120

_CHECK_S = 0.25
_FINISH_S = 3


class Visit:
    """A visitor's connection. No byte passes, either way, once the preview may no longer be used."""

    def __init__(self, previews: Previews, preview: LivePreview) -> None:
        self.port = preview.record.port
        self.session = previews.session_of(preview)
        self.is_mid_response = False
        """If the visitor leaves meanwhile, the app gets a reset, so that it stops sending."""
        self._previews = previews
        self._preview = preview
        self._tunnel: Tunnel

    def check(self) -> None:
        self._previews.session_of(self._preview)
        if self.session.is_closing:
            raise Problem(Code.SHUTTING_DOWN, "The server is restarting. Try again shortly.")
        if self.session.record.state is not SessionState.RUNNING:
            raise Problem(
                Code.PREVIEW_STOPPED,
                "The sandbox is not running, so neither is the app. This link works again when both are.",
                retry_after_s=5,
            )

    async def watch(self) -> None:
        """Run `check` until it raises, so that an idle connection is ended too."""
        while True:
            await asyncio.sleep(_CHECK_S)
            self.check()

    @contextlib.asynccontextmanager
    async def connected(self) -> AsyncIterator[None]:
        self.check()
        async with self._previews.limiter(self.session).slot():
            try:
                with await self._open() as self._tunnel:
                    try:
                        yield
                    finally:
                        self._preview.traffic.add(
                            self.session,
                            bytes_in=self._tunnel.bytes_written,
                            bytes_out=self._tunnel.bytes_read,
                        )
                    if not self.is_mid_response:
                        await self._finish()
            except TunnelBroken:
                self.check()
                raise self.failure("broke the connection off") from None

    async def read(self) -> bytes:
        data = await self._tunnel.read()
        self._note_traffic()
        return data

    async def write(self, data: bytes) -> None:
        self._note_traffic()
        try:
            # A visitor's disconnect goes unnoticed while this write blocks, so it needs a timeout.
            async with asyncio.timeout(MAX_STALL_S):
                await self._tunnel.write(data)
        except TimeoutError:
            raise self.failure(f"read nothing for {MAX_STALL_S} s") from None

    def failure(self, what: str) -> Problem:
        return Problem(Code.PREVIEW_FAILED, f"The app on port {self.port} {what}.")

    async def _finish(self) -> None:
        """Close gracefully, so that the visitor's last bytes, such as a beacon or a close frame, arrive."""
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(_FINISH_S):
                await self._tunnel.finish()

    def _note_traffic(self) -> None:
        self.check()
        self.session.record.active_at = now()

    async def _open(self) -> Tunnel:
        """Open a tunnel to the app. Visitors get only the codes of sandbox and back-end errors, no text."""
        self.check()
        try:
            channel = self.session.link.ready or await self.session.reconnect()
            if channel is not None:
                return await Tunnel.open(channel, CONNECT, ConnectArguments(port=self.port))
        except Problem as problem:
            if problem.code == ErrorCode.NOT_RUNNING:
                raise Problem(
                    Code.PREVIEW_NOT_LISTENING,
                    f"Nothing is listening on port {self.port} in the sandbox. Start the app, on "
                    "127.0.0.1, ::1 or all addresses, and try again.",
                ) from None
            raise self.failure(f"can't be reached ({problem.code})") from None
        self.check()
        raise self.failure("can't be reached")
