"""Serves HEAD wherever GET is served."""

import asyncio

from starlette.types import ASGIApp, Message, Receive, Scope, Send


class HeadAsGet:
    """ASGI middleware. It runs the GET as far as its headers, so a download or a stream is never sent."""

    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope.get("method") != "HEAD":
            return await self._app(scope, receive, send)
        stop = asyncio.timeout(None)

        async def send_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                await send(message)
                await send({"type": "http.response.body"})
            elif message.get("more_body") and not stop.expired():
                stop.reschedule(0)
                await asyncio.Event().wait()

        try:
            async with stop:
                # A copy, since the server has to know that the answer has no body.
                await self._app({**scope, "method": "GET"}, receive, send_headers)
        except TimeoutError:
            if not stop.expired():
                raise
