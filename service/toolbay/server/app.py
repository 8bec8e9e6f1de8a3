"""The application: every router, and the OpenAPI document that describes them."""

import asyncio
from functools import cached_property
from importlib import import_module
from typing import Any

from fastapi import FastAPI, Request, Response
from pydantic_core import to_json
from starlette.routing import BaseRoute, Router
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from toolbay._version import __version__
from toolbay.server import errors
from toolbay.server.console import routes as pages
from toolbay.server.openapi import DESCRIPTION, complete
from toolbay.server.routes import tools

# Routes that end alike are tried in this order.
_ROUTE_MODULES = (
    *("tools", "dialects", "mcp", "sessions", "files", "archive", "exec", "processes", "terminal", "ports"),
    *("resources", "checkpoints", "snapshots", "events", "journals", "approvals", "keys", "credentials"),
    *("tenants", "usage", "orphans", "health"),
)
ROUTERS = (
    *(import_module(f"toolbay.server.routes.{name}").router for name in _ROUTE_MODULES),
    tools.custom_router,
)


class _App(FastAPI):
    _document: asyncio.Task[bytes] | None = None

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        """Route a request, with none of FastAPI's middleware. RequestMiddleware answers a Problem."""
        if scope.get("method") == "HEAD":
            return await _head_as_get(self, scope, receive, send)
        scope["app"] = self
        router = self._routers.get(scope["path"].rstrip("/").rpartition("/")[2]) or self._routers[None]
        try:
            await router.app(scope, receive, send)
        except errors.FRAMEWORK_ERRORS as error:
            await errors.render_framework_error(scope, error)(scope, receive, send)

    @cached_property
    def _routers(self) -> dict[str | None, Router]:
        """A router for each last part of a path, with only the routes that could match such a path."""
        endings = [(_ending(route), route) for route in self.routes]
        return {
            ending: Router([route for its, route in endings if its in (ending, None)], redirect_slashes=False)
            for ending in {None, *(its for its, _ in endings)}
        }

    def openapi(self) -> dict[str, Any]:
        return complete(super().openapi())

    async def send_document(self, request: Request) -> Response:
        """Serve the OpenAPI document, built once on a thread: that takes a second, and anyone may ask."""
        if self._document is None:
            self._document = asyncio.create_task(asyncio.to_thread(lambda: to_json(self.openapi())))
        return Response(await asyncio.shield(self._document), media_type="application/json")


def _ending(route: BaseRoute) -> str | None:
    """Get the last part of a route's path, or None if that is a parameter."""
    last: str = getattr(route, "path_format", "{}").rstrip("/").rpartition("/")[2]
    return None if "}" in last else last


async def _head_as_get(app: ASGIApp, scope: Scope, receive: Receive, send: Send) -> None:
    """Answer HEAD by running the GET up to its headers, so no body is sent."""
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
            await app({**scope, "method": "GET"}, receive, send_headers)
    except TimeoutError:
        if not stop.expired():
            raise


def create_app(root_path: str = "") -> FastAPI:
    app = _App(
        title="Toolbay",
        version=__version__,
        description=DESCRIPTION,
        license_info={"name": "Apache-2.0", "identifier": "Apache-2.0"},
        servers=[{"url": root_path}] if root_path else None,
        openapi_url=None,
        docs_url=None,
        redoc_url=None,
        redirect_slashes=False,
    )
    for router in (*ROUTERS, pages.router):
        # `include_router` would build each route a second time, in the first request that passes it.
        app.router.routes += router.routes
    app.add_route("/openapi.json", app.send_document, include_in_schema=False)
    return app
