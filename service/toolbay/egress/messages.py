"""HTTP/1.1 on a connection, and one request's way from a sandbox to an upstream and back."""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable
from typing import Any

import h11

from toolbay.core.headers import MAX_HEAD_BYTES, end_to_end
from toolbay.egress.decisions import Cause, Flow, Refusal
from toolbay.egress.inject import Injector

_CONTINUE = 100


class Peer:
    """One end of an HTTP/1.1 connection."""

    def __init__(
        self, role: Any, read: Callable[[], Awaitable[bytes]], write: Callable[[bytes], Awaitable[None]]
    ) -> None:
        self.parser = h11.Connection(role, MAX_HEAD_BYTES)
        self.has_ended = False
        """Whether it will send no more."""
        self._read = read
        self._write = write

    async def receive(self) -> Any:
        """The next h11 event."""
        while (event := self.parser.next_event()) is h11.NEED_DATA:
            await self.fill()
        return event

    async def fill(self) -> None:
        data = await self._read()
        self.has_ended = not data
        self.parser.receive_data(data)

    async def send(self, *events: h11.Event) -> None:
        if data := b"".join(self.parser.send(event) or b"" for event in events):
            await self._write(data)

    def start_next_cycle(self) -> bool:
        """Get ready for another request, if the last one left the connection fit for it."""
        if is_reusable := self.parser.our_state is self.parser.their_state is h11.DONE:
            self.parser.start_next_cycle()
        return is_reusable


async def run_together(main: Awaitable[None], background: Awaitable[None]) -> None:
    """Run both until `main` is done or either fails."""
    tasks = [asyncio.ensure_future(main), asyncio.ensure_future(background)]
    try:
        done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        if tasks[0] not in done:
            tasks[1].result()
        await tasks[0]
    finally:
        for task in tasks:
            task.cancel()
            task.add_done_callback(lambda ended: ended.cancelled() or ended.exception())


async def forward(
    request: h11.Request, client: Peer, upstream: Peer, flow: Flow, injector: Injector | None
) -> None:
    """Forward a request and its response at once: a server may answer early, or ask for the rest."""
    await run_together(_respond(upstream, client, flow, injector), _request(request, client, upstream))


async def _request(request: h11.Request, client: Peer, upstream: Peer) -> None:
    event: h11.Event = request
    while True:
        try:
            await upstream.send(event)
        except OSError:
            return  # Its answer may say why it hung up.
        if isinstance(event, h11.EndOfMessage):
            break
        event = await client.receive()
        # Trailers are left out: they would be headers that nothing has looked at.
        event = event if isinstance(event, h11.Data) else h11.EndOfMessage()
    if not client.parser.trailing_data[0]:
        # Notices a client that gives up waiting.
        await client.fill()


async def _respond(upstream: Peer, client: Peer, flow: Flow, injector: Injector | None) -> None:
    async def receive() -> Any:
        with contextlib.suppress(h11.RemoteProtocolError, OSError):
            return await upstream.receive()
        raise Refusal(Cause.BAD_RESPONSE, f"{flow.to} gave no whole and valid HTTP response.")

    while isinstance(head := await receive(), h11.InformationalResponse):
        if head.status_code == _CONTINUE and client.parser.they_are_waiting_for_100_continue:
            await client.send(
                h11.InformationalResponse(status_code=_CONTINUE, headers=[], reason=b"Continue")
            )
    flow.status = head.status_code
    headers, reason = end_to_end(head.headers.raw_items()), head.reason
    if injector:
        headers, reason = injector.response_headers(headers), injector.text(reason)
    await client.send(h11.Response(status_code=head.status_code, headers=headers, reason=reason))
    while isinstance(event := await receive(), h11.Data):
        for piece in injector.body(bytes(event.data)) if injector else [event.data]:
            if piece:
                await client.send(h11.Data(piece))
    rest = injector.end_of_body() if injector else b""
    await client.send(*([h11.Data(rest)] if rest else []), h11.EndOfMessage())
