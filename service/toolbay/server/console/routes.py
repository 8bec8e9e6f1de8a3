"""Serves `/console` and `/docs`. They need no key: all that they show comes from the API."""

import html
from urllib.parse import quote

from fastapi import APIRouter, Request, Response
from fastapi.responses import HTMLResponse

from toolbay.core.errors import Code, Problem
from toolbay.server.console.files import File, console_files, page, swagger_files
from toolbay.server.routing import PlainRoute

router = APIRouter(include_in_schema=False, route_class=PlainRoute)

_METHODS = ["GET", "HEAD"]
_OWN_ORIGIN_ONLY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; "
    "base-uri 'none'; form-action 'none'; frame-ancestors 'none'"
)
# With no Trusted Types policy allowed, the browser refuses every way to turn a string into markup or code.
_CONSOLE_POLICY = (
    f"{_OWN_ORIGIN_ONLY}; img-src 'self' blob:; require-trusted-types-for 'script'; trusted-types 'none'"
)
_DOCS_POLICY = f"{_OWN_ORIGIN_ONLY}; img-src 'self' data:"
_HEADERS = {
    # Kept but checked on each use, so that the modules of two versions never meet after an upgrade.
    "Cache-Control": "no-cache",
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
    "X-Frame-Options": "DENY",
}


@router.api_route("/console", methods=_METHODS)
@router.api_route("/console/", methods=_METHODS)
async def console(request: Request) -> Response:
    return _page(request, "console.html", _CONSOLE_POLICY)


@router.api_route("/console/{name:path}", methods=_METHODS)
async def console_file(request: Request, name: str) -> Response:
    return _file(request, console_files().get(name))


@router.api_route("/docs", methods=_METHODS)
@router.api_route("/docs/", methods=_METHODS)
async def docs(request: Request) -> Response:
    return _page(request, "docs.html", _DOCS_POLICY)


@router.api_route("/docs/{name:path}", methods=_METHODS)
async def docs_file(request: Request, name: str) -> Response:
    return _file(request, swagger_files().get(name))


def _page(request: Request, name: str, policy: str) -> Response:
    root = html.escape(quote(request.scope.get("root_path", ""), safe="/%"))
    headers = _HEADERS | {"Content-Security-Policy": policy}
    return HTMLResponse(page(name).replace("{root}", root), headers=headers)


def _file(request: Request, file: File | None) -> Response:
    if file is None:
        raise Problem(Code.ROUTE_NOT_FOUND, "There is no such file.")
    headers = _HEADERS | {"ETag": file.etag}
    if file.etag in request.headers.get("if-none-match", ""):
        return Response(status_code=304, headers=headers)
    return Response(file.content, media_type=file.media_type, headers=headers)
