"""Every way in which a request can fail, declared once."""

from collections.abc import Sequence
from enum import Enum
from typing import Any

from toolbay_agent.errors import ErrorCode


class Code(Enum):
    """The name, in lower case, is the `code` that callers see. The value is the status and the title."""

    MALFORMED_REQUEST = 400, "The request is not HTTP"
    UNAUTHORIZED = 401, "No valid key"
    FORBIDDEN = 403, "The key lacks a right"
    DENIED = 403, "Denied by policy"
    NOT_ALLOWED = 403, "The tenant or the server does not allow that"
    BUDGET_EXCEEDED = 403, "A budget is used up"
    ROUTE_NOT_FOUND = 404, "No such route"
    SESSION_NOT_FOUND = 404, "No such session"
    SNAPSHOT_NOT_FOUND = 404, "No such snapshot"
    TENANT_NOT_FOUND = 404, "No such tenant"
    KEY_NOT_FOUND = 404, "No such key"
    APPROVAL_NOT_FOUND = 404, "No such approval"
    PREVIEW_NOT_FOUND = 404, "No such preview"
    TOOL_NOT_FOUND = 404, "No such tool"
    CREDENTIAL_NOT_FOUND = 404, "No such credential"
    ORPHAN_NOT_FOUND = 404, "No such orphan"
    METHOD_NOT_ALLOWED = 405, "Method not allowed"
    REQUEST_TIMEOUT = 408, "The request came too slowly"
    SESSION_NOT_READY = 409, "The session is being created"
    SESSION_LOST = 409, "The session's sandbox is gone"
    SNAPSHOT_LOST = 409, "The snapshot's files are gone"
    SNAPSHOT_TOO_DEEP = 409, "The session rests on too many snapshots"
    JOURNAL_FULL = 409, "The session's journal is full"
    TENANT_EXISTS = 409, "The tenant exists"
    CREDENTIAL_EXISTS = 409, "The credential exists"
    TENANT_IN_USE = 409, "The tenant has sessions"
    PROTECTED = 409, "That can't be removed"
    ALREADY_DECIDED = 409, "The approval is no longer pending"
    PREVIEW_EXPIRED = 410, "The preview has expired"
    PREVIEW_REVOKED = 410, "The preview was revoked"
    BODY_TOO_LARGE = 413, "The body is too large"
    URL_TOO_LONG = 414, "The URL is too long"
    INVALID_JSON = 422, "The body is not valid JSON"
    INVALID_REQUEST = 422, "The request is not valid"
    IMAGE_UNAVAILABLE = 422, "The image can't be had"
    IDEMPOTENCY_KEY_REUSED = 422, "The idempotency key was used for another request"
    UNSUPPORTED = 422, "This server does not offer that"
    TOO_MANY_CALLS = 429, "Too many calls at once"
    RATE_LIMITED = 429, "Too many requests"
    QUOTA_EXCEEDED = 429, "A quota is used up"
    HEADERS_TOO_LARGE = 431, "The headers are too large"
    INTERNAL_ERROR = 500, "Internal error"
    PREVIEW_NOT_LISTENING = 502, "Nothing is listening"
    PREVIEW_FAILED = 502, "The app did not answer"
    PREVIEW_STOPPED = 503, "The sandbox is not running"
    NOT_READY = 503, "The server is starting"
    BACKEND_UNAVAILABLE = 503, "The back end is unavailable"
    SANDBOX_FAILED = 503, "The sandbox failed"
    REPLICA_UNAVAILABLE = 503, "The session's replica is away"
    STORE_UNAVAILABLE = 503, "The database is unavailable"
    AT_CAPACITY = 503, "The host is full"
    SHUTTING_DOWN = 503, "The server is shutting down"


_STATUS_BY_AGENT_CODE = {
    ErrorCode.NOT_FOUND: 404,
    ErrorCode.PERMISSION_DENIED: 403,
    ErrorCode.PATH_BLOCKED: 403,
    ErrorCode.TOO_LARGE: 413,
    ErrorCode.INVALID_ARGUMENT: 422,
    ErrorCode.INVALID_ARCHIVE: 422,
    ErrorCode.USER_UNAVAILABLE: 422,
    ErrorCode.LIMIT_REACHED: 429,
    ErrorCode.TOO_MANY_PROCESSES: 429,
    ErrorCode.INTERNAL_ERROR: 503,
}
_CONFLICT = 409
_MAX_FIELDS = 20
_MAX_NAME_CHARS = 200


class Problem(Exception):
    """A failed request. `detail` names the cause and, where there is one, the remedy."""

    def __init__(
        self,
        code: Code | ErrorCode,
        detail: str,
        *,
        retry_after_s: int = 1,
        fields: dict[str, str] | None = None,
    ) -> None:
        """An ErrorCode is for an operation that the sandbox refused. `fields` says what is wrong where."""
        super().__init__(detail)
        self.code = code.name.lower()
        self.detail = detail
        self.retry_after_s = retry_after_s
        self.fields = fields or {}
        self.status: int
        self.title: str
        if isinstance(code, Code):
            self.status, self.title = code.value
        else:
            self.status = _STATUS_BY_AGENT_CODE.get(code, _CONFLICT)
            self.title = code.replace("_", " ").capitalize()

    def has(self, code: Code) -> bool:
        return self.code == code.name.lower()


def invalid(faults: Sequence[Any]) -> Problem:
    """Build the Problem for pydantic's errors. It never repeats a value, which may be huge or secret."""
    fields = {
        ".".join(map(str, fault["loc"]))[:_MAX_NAME_CHARS]: _message(fault) for fault in faults[:_MAX_FIELDS]
    }
    detail = "; ".join(f"{name}: {message}" for name, message in fields.items())
    return Problem(Code.INVALID_REQUEST, f"{detail}.", fields=fields)


def _message(fault: Any) -> str:
    if fault["type"] in ("extra_forbidden", "unexpected_keyword_argument"):
        return "Unknown field"
    if fault["type"] in ("dataclass_type", "model_attributes_type", "model_type"):
        return "Input should be a JSON object"
    if fault["type"] == "string_pattern_mismatch" and "\0" in str(fault["input"]):
        return "A NUL character is not allowed"
    return str(fault["msg"]).removeprefix("Value error, ")


def problem_named(code: str, detail: str) -> Problem:
    """Build the Problem that has this `code`."""
    if code == ErrorCode.DENIED:
        return Problem(Code.DENIED, detail)
    return Problem(ErrorCode.__members__.get(code.upper()) or Code[code.upper()], detail)


class StartupError(Exception):
    """The server can't start. The message is one line for the operator."""
