"""Renders every failed request as RFC 9457 problem details."""

from typing import Any

from fastapi import Response
from fastapi.exceptions import RequestValidationError, WebSocketRequestValidationError
from pydantic import Field
from starlette.exceptions import HTTPException
from starlette.types import Scope

from toolbay.core import logs
from toolbay.core.errors import Code, Problem, invalid
from toolbay.core.types import Output

MEDIA_TYPE = "application/problem+json"
FRAMEWORK_ERRORS = (RequestValidationError, WebSocketRequestValidationError, HTTPException)

_MAX_PATH_CHARS = 200

_MEANINGS = {
    401: "The key is missing, wrong, expired or revoked.",
    403: "The key, the policy or the sandbox's permissions don't allow this.",
    404: "It does not exist, or it is another tenant's.",
    409: "The present state does not allow this.",
    413: "The request or its result is over a size limit.",
    422: "The request is not valid.",
    429: "A quota or a rate is used up. See `Retry-After`.",
    503: "The server, its back end or the sandbox can't serve this now. See `Retry-After`.",
}


class FieldError(Output):
    location: str = Field(examples=["body.path"])
    """The part of the request, then the field."""
    message: str
    """What is wrong with it."""


class ProblemDetails(Output):
    """A failed request, as in RFC 9457."""

    type: str = Field(examples=["urn:toolbay:problem:session_not_found"])
    """`code` as a URI."""
    title: str = Field(examples=["No such session"])
    """The same for every problem with this code."""
    status: int = Field(examples=[404])
    """The HTTP status."""
    code: str = Field(examples=["session_not_found"])
    """Stable, for programs. New codes may be added, so fall back on the status."""
    detail: str
    """The cause and, where there is one, the way out."""
    request_id: str | None
    """Finds this request in the server's log."""
    errors: list[FieldError]
    """The invalid fields, if that is the problem."""


def problems(*statuses: int) -> dict[int | str, dict[str, Any]]:
    """Build the `responses` of a route that can fail in these ways."""
    content = {MEDIA_TYPE: {"schema": {"$ref": f"#/components/schemas/{ProblemDetails.__name__}"}}}
    return {status: {"description": _MEANINGS[status], "content": content} for status in statuses}


def internal_error() -> Problem:
    return Problem(Code.INTERNAL_ERROR, "Toolbay failed. Its log has the cause.")


def details(problem: Problem) -> ProblemDetails:
    return ProblemDetails(
        type=f"urn:toolbay:problem:{problem.code}",
        title=problem.title,
        status=problem.status,
        code=problem.code,
        detail=problem.detail,
        request_id=logs.request_id.get(),
        errors=[FieldError(location=name, message=message) for name, message in problem.fields.items()],
    )


def render(problem: Problem) -> Response:
    headers = {}
    if problem.status == 401:
        headers["WWW-Authenticate"] = "Bearer"
    if problem.status in (429, 503):
        headers["Retry-After"] = str(problem.retry_after_s)
    return Response(details(problem).model_dump_json(), problem.status, headers, MEDIA_TYPE)


def render_framework_error(scope: Scope, error: Exception) -> Response:
    if isinstance(error, RequestValidationError | WebSocketRequestValidationError):
        return render(invalid(error.errors()))
    assert isinstance(error, HTTPException)
    path = scope["path"][:_MAX_PATH_CHARS]
    if error.status_code == 405:
        response = render(Problem(Code.METHOD_NOT_ALLOWED, f"{path} does not take {scope['method']}."))
        response.headers.update(error.headers or {})
        return response
    if error.status_code == 404:
        return render(Problem(Code.ROUTE_NOT_FOUND, f"There is no route {path}. /openapi.json lists them."))
    return render(Problem(Code.INVALID_REQUEST, str(error.detail)))
