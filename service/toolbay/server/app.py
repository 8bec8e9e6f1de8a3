"""The application: every router, and the OpenAPI document that describes them."""

import asyncio
from importlib import import_module
from typing import Any

from fastapi import FastAPI, Request, Response
from fastapi.middleware.asyncexitstack import AsyncExitStackMiddleware
from pydantic_core import to_json
from starlette.middleware.exceptions import ExceptionMiddleware
from starlette.types import ASGIApp

from toolbay._version import __version__
from toolbay.server import errors
from toolbay.server.console import routes as pages
from toolbay.server.middleware import HeadAsGet
from toolbay.server.openapi import DESCRIPTION, complete
from toolbay.server.routes import tools

# Routes are tried in order, so the busiest come first.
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

    def build_middleware_stack(self) -> ASGIApp:
        """Leave out FastAPI's 500 handler, its body limit and its telemetry. Toolbay has its own."""
        return HeadAsGet(ExceptionMiddleware(AsyncExitStackMiddleware(self.router), self.exception_handlers))

    def openapi(self) -> dict[str, Any]:
        return complete(super().openapi())

    async def send_document(self, request: Request) -> Response:
        """Serve the OpenAPI document, built once on a thread: that takes a second, and anyone may ask."""
        if self._document is None:
            self._document = asyncio.create_task(asyncio.to_thread(lambda: to_json(self.openapi())))
        return Response(await asyncio.shield(self._document), media_type="application/json")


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
    errors.install(app)
    for router in (*ROUTERS, pages.router):
        # `include_router` would build each route a second time, in the first request that passes it.
        app.router.routes += router.routes
    app.add_route("/openapi.json", app.send_document, include_in_schema=False)
    return app
