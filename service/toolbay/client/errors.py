"""What the client raises. A tool that ran and failed raises nothing: its result has `ok` false."""

import contextlib
from typing import Any

import httpx
from pydantic import ValidationError

from toolbay.client.models import FieldError, ProblemDetails


class ToolbayError(Exception):
    """The base of all the client's errors."""


class ConfigurationError(ToolbayError):
    """The URL or the key is missing or malformed."""


class BadArgument(ToolbayError, ValueError):
    """An argument can't be put into a request."""


class ConnectionFailed(ToolbayError):
    """The server could not be reached, or the connection broke, and retries didn't help."""


class UnexpectedResponse(ToolbayError):
    """The answer is not one that Toolbay gives."""


class UnsafeArchive(ToolbayError):
    """An archive from a sandbox is damaged, or would write outside its directory."""


class ApiError(ToolbayError):
    """A request that failed. Tell causes apart by `code`, which is stable."""

    def __init__(
        self,
        status: int,
        code: str,
        detail: str,
        request_id: str | None = None,
        errors: list[FieldError] | None = None,
        retry_after_s: float | None = None,
    ) -> None:
        super().__init__(status, code, detail)
        self.status = status
        self.code = code
        self.detail = detail
        self.request_id = request_id
        self.errors = errors or []
        self.retry_after_s = retry_after_s

    def __str__(self) -> str:
        return f"{self.detail} ({self.status} {self.code})"


class Unauthorized(ApiError):
    """401: the key is wrong, expired or revoked."""


class Forbidden(ApiError):
    """403: the key, the policy or the sandbox's permissions don't allow this."""


class NotFound(ApiError):
    """404: it does not exist, or it is another tenant's."""


class Conflict(ApiError):
    """409: the present state does not allow this."""


class TooLarge(ApiError):
    """413: the request or its result is over a limit, the server's or your own `max_bytes`."""


class InvalidRequest(ApiError):
    """422: `errors` names the fields."""


class TooManyRequests(ApiError):
    """429: a quota or a rate is used up."""


class Unavailable(ApiError):
    """503: the server, its back end or the sandbox can't serve this now."""


FOREIGN = "http_error"
"""The code of a failure that did not come from Toolbay, such as a proxy's 502."""

_BY_STATUS = {
    401: Unauthorized,
    403: Forbidden,
    404: NotFound,
    409: Conflict,
    413: TooLarge,
    422: InvalidRequest,
    429: TooManyRequests,
    503: Unavailable,
}


def error_of(response: httpx.Response) -> ApiError:
    """Build the error for a failed response whose body has been read."""
    status = response.status_code
    try:
        error = error_from(ProblemDetails.model_validate_json(response.content))
    except ValidationError:
        detail = f"{response.url.copy_with(query=None)} answered {status} {response.reason_phrase}"
        if response.is_redirect:
            detail += f", pointing to {response.headers.get('location')}"
        error = _BY_STATUS.get(status, ApiError)(status, FOREIGN, f"{detail}, which is not Toolbay's answer.")
    with contextlib.suppress(KeyError, ValueError):
        error.retry_after_s = float(response.headers["retry-after"])
    return error


def error_from(problem: ProblemDetails) -> ApiError:
    kind = _BY_STATUS.get(problem.status, ApiError)
    return kind(problem.status, problem.code, problem.detail, problem.request_id, problem.errors)


def over_limit(what: Any, max_bytes: int) -> TooLarge:
    return TooLarge(413, "too_large", f"{what} is over max_bytes, which is {max_bytes:,}.")
