"""Separates requests for previews from those for the API, by their host name alone."""

import asyncio
import contextlib
import html
import logging
import time

from starlette.responses import HTMLResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send
from websockets.frames import CloseCode

from toolbay.core import logs
from toolbay.core.errors import Code, Problem
from toolbay.server.errors import render
from toolbay.server.previews.headers import SECURITY_HEADERS, Translation
from toolbay.server.previews.http import AppConnection, pass_request
from toolbay.server.previews.visit import Visit
from toolbay.server.previews.websocket import pass_websocket
from toolbay.server.service import Service
from toolbay.sessions.previews.manager import LivePreview

logger = logging.getLogger("toolbay.previews")

_VISITOR_LEFT = 499
_CLOSING_S = 1
_MAX_REASON_BYTES = 123
_CLOSE_CODES = {
    429: CloseCode.TRY_AGAIN_LATER,
    500: CloseCode.INTERNAL_ERROR,
    502: CloseCode.INTERNAL_ERROR,
    503: CloseCode.GOING_AWAY,
}

_RELOAD_S = 2
_PAGE = """<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width">
<title>{title}</title>
<style>
:root {{ color-scheme: light dark }}
body {{ font: 1rem/1.5 system-ui, sans-serif; max-width: 36rem; margin: 20vh auto; padding: 0 1rem }}
</style>
<h1>{title}</h1>
<p>{detail}</p>
<p><small>Toolbay preview: {status} {code}</small></p>
</html>
"""


class PreviewGateway:
    """Plain ASGI around the whole API, which never sees a request for a name under the preview domain."""

    def __init__(self, api: ASGIApp, service: Service) -> None:
        self._api = api
        self._service = service
        self._previews = service.previews

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        for name, value in scope.get("headers", ()):
            if name.lower() == b"host" and (label := self._previews.hosts.label_in(value)) is not None:
                return await self._serve(label, scope, receive, _Reply(scope, receive, send))
        return await self._api(scope, receive, send)

    async def _serve(self, label: str, scope: Scope, receive: Receive, reply: "_Reply") -> None:
        started, preview = time.perf_counter(), None
        logs.request_id.set(logs.new_request_id())
        scope["headers"] = [(name.lower(), value) for name, value in scope["headers"]]
        try:
            self._service.sessions.require_ready()
            preview = self._previews.find(label)
            visit, translation = Visit(self._previews, preview), self._translation(preview, scope)
            async with visit.connected():
                app = AppConnection(visit, translation, scope)
                if scope["type"] == "websocket":
                    await pass_websocket(app, translation, scope, receive, reply.send)
                else:
                    await pass_request(app, scope, receive, reply.send)
        except Problem as problem:
            await reply.fail(problem)
        except _VisitorLeft:
            pass
        except Exception:
            logger.exception("A preview's request failed")
            await reply.fail(Problem(Code.INTERNAL_ERROR, "Toolbay failed. Its log has the cause."))
        finally:
            status = reply.status or _VISITOR_LEFT
            duration_ms = round((time.perf_counter() - started) * 1000, 2)
            self._service.metrics.count_request("preview", status, duration_ms)
            # Neither the host, which is the secret, nor the path, which may contain the app's.
            fields = {
                "method": scope.get("method", "WEBSOCKET"),
                "status": status,
                "duration_ms": duration_ms,
                "preview_id": preview and preview.record.id,
                "session_id": preview and preview.record.session_id,
                "client": scope["client"] and scope["client"][0],
            }
            logger.info("preview", extra=fields)

    def _translation(self, preview: LivePreview, scope: Scope) -> Translation:
        previews, record = self._previews, preview.record

        def port_of_host(host: bytes) -> int | None:
            try:
                other = previews.find(previews.hosts.label_in(host) or "").record
            except Problem:
                return None
            return other.port if other.session_id == record.session_id else None

        host = dict(scope["headers"])[b"host"].decode("latin-1")
        return Translation(
            port=record.port,
            origin=previews.hosts.origin(preview.label, scope["scheme"], host).encode(),
            rewrite_host=record.rewrite_host,
            client=scope["client"] and scope["client"][0],
            is_key=lambda text: self._service.keys.identify(text) is not None,
            port_of_host=port_of_host,
        )


class _VisitorLeft(Exception):
    pass


class _Reply:
    """Tracks what has been sent to a visitor, and so how a failure can still be reported."""

    def __init__(self, scope: Scope, receive: Receive, send: Send) -> None:
        self.status: int | None = None
        self._scope = scope
        self._receive = receive
        self._send = send
        self._is_open_websocket = False

    async def send(self, message: Message) -> None:
        try:
            await self._send(message)
        except OSError:
            raise _VisitorLeft from None
        if message["type"].endswith("http.response.start"):
            self.status = message["status"]
        elif message["type"] in ("websocket.accept", "websocket.close"):
            self.status, self._is_open_websocket = 101, message["type"] == "websocket.accept"

    async def fail(self, problem: Problem) -> None:
        """Report a problem. If an HTTP response has begun, returning without its end cuts the connection."""
        with contextlib.suppress(_VisitorLeft, TimeoutError):
            async with asyncio.timeout(_CLOSING_S):
                if self.status is None:
                    accept = dict(self._scope["headers"]).get(b"accept", b"")
                    response = refusal(problem, accept=accept, method=self._scope.get("method", ""))
                    await response(self._scope, self._receive, self.send)
                elif self._is_open_websocket:
                    code = _CLOSE_CODES.get(problem.status, CloseCode.POLICY_VIOLATION)
                    reason = problem.detail.encode()[:_MAX_REASON_BYTES].decode(errors="ignore")
                    await self.send({"type": "websocket.close", "code": code, "reason": reason})


def refusal(problem: Problem, *, accept: bytes, method: str) -> Response:
    response = render(problem)
    if b"text/html" in accept:
        fields = {
            name: html.escape(str(getattr(problem, name))) for name in ("title", "detail", "status", "code")
        }
        headers = {name: value for name, value in response.headers.items() if name == "retry-after"}
        if method == "GET" and problem.code == Code.PREVIEW_NOT_LISTENING.name.lower():
            # A link is often opened while the app is still starting.
            headers["refresh"] = str(_RELOAD_S)
        response = HTMLResponse(_PAGE.format(**fields), problem.status, headers)
    response.raw_headers += [
        *SECURITY_HEADERS,
        (b"cache-control", b"no-store"),
        (b"content-security-policy", b"default-src 'none'; style-src 'unsafe-inline'"),
        (b"x-toolbay-problem", problem.code.encode()),
    ]
    return response
