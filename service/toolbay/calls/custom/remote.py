"""Sends a custom tool's call to the operator's server, within limits and with its headers masked."""

import contextlib
import functools
import json
import logging
import ssl
from collections import Counter
from collections.abc import AsyncIterator, Awaitable, Callable
from dataclasses import replace
from typing import Any

import httpx2
import pydantic_core

from toolbay._version import __version__
from toolbay.calls.call import Call
from toolbay.core.errors import Problem
from toolbay.core.json_parsing import has_too_many_values
from toolbay.policy.masking import masked_json
from toolbay.schemas.settings.tools import CustomToolSettings
from toolbay_agent.definition import Outcome
from toolbay_agent.errors import ErrorCode, ToolError
from toolbay_agent.raw.custom import CustomData
from toolbay_agent.text.budget import with_notices
from toolbay_agent.text.masking import MIN_SECRET_CHARS, Masker

MAX_CALLS_AT_ONCE = 64
"""For each tool and tenant."""

logger = logging.getLogger(__name__)

_PUBLIC_HEADERS = {"accept", "accept-language", "host", "user-agent"}


class Traffic:
    """Watches the responses of one call. It keeps what went wrong, which the MCP SDK would reword."""

    def __init__(self, max_bytes: int, reserve: Callable[[int], None]) -> None:
        self.refusal: ToolError | None = None
        self.status: int | None = None
        """The status of the last response to a POST."""
        self._max_bytes = max_bytes
        self._reserve = reserve
        self._size = 0

    async def watch(self, response: httpx2.Response) -> None:
        if response.request.method == "POST":
            self.status = response.status_code
        # A few compressed bytes can stand for gigabytes.
        if response.headers.get("content-encoding", "identity").lower() != "identity":
            raise self._refuse(ErrorCode.TOOL_FAILED, "is compressed, though Toolbay asked for plain bytes.")
        assert isinstance(response.stream, httpx2.AsyncByteStream)
        response.stream = _Counted(response.stream, self._count)

    def _count(self, size: int) -> None:
        self._size += size
        if self._size > self._max_bytes:
            raise self._refuse(ErrorCode.TOO_LARGE, f"is over the limit of {self._max_bytes} bytes.")
        try:
            self._reserve(size)
        except Problem as problem:
            raise self._refuse(ErrorCode.TOO_LARGE, f"did not fit. {problem.detail}") from None

    def _refuse(self, code: ErrorCode, why: str) -> ToolError:
        self.refusal = ToolError(
            code, f"The answer of the tool's server {why} The call may have had effects."
        )
        return self.refusal


class _Counted(httpx2.AsyncByteStream):
    def __init__(self, stream: httpx2.AsyncByteStream, count: Callable[[int], None]) -> None:
        self._stream = stream
        self._count = count

    async def __aiter__(self) -> AsyncIterator[bytes]:
        async for chunk in self._stream:
            self._count(len(chunk))
            yield chunk

    async def aclose(self) -> None:
        await self._stream.aclose()


Exchange = Callable[[httpx2.AsyncClient, Traffic, dict[str, Any]], Awaitable[Outcome[CustomData]]]
"""The executor-specific step: sends the arguments to the server and reads the response."""


class Remote:
    """The handler of an `http` or an `mcp` tool."""

    def __init__(self, settings: CustomToolSettings, exchange: Exchange) -> None:
        self._max_bytes = settings.max_response_bytes
        # The pipeline ends the call. This bounds what follows: the MCP SDK's close on a silent server.
        self._read_timeout_s = settings.timeout_ms / 1000 + 1
        self._exchange = exchange
        self._headers = {name: value.get_secret_value() for name, value in settings.headers.items()}
        self._maskers = _maskers(self._headers)
        self._tls = _tls()
        self._running = Counter[str]()

    async def __call__(self, arguments: Any, call: Call) -> Outcome[CustomData]:
        tenant = call.session.tenant
        if self._running[tenant.name] >= MAX_CALLS_AT_ONCE:
            message = (
                f"Nothing was sent: {MAX_CALLS_AT_ONCE} calls of `{call.name}` are under way. Try later."
            )
            raise ToolError(ErrorCode.LIMIT_REACHED, message)
        self._running[tenant.name] += 1
        try:
            with tenant.throttle.buffering() as reserve:
                outcome = await self._send(arguments.root, call, Traffic(self._max_bytes, reserve))
        finally:
            self._running[tenant.name] -= 1
        # The session's secrets too, since the output is yet to be cut, perhaps in the middle of one.
        return functools.reduce(_masked, filter(None, [*self._maskers, call.session.masker]), outcome)

    async def _send(self, arguments: dict[str, Any], call: Call, traffic: Traffic) -> Outcome[CustomData]:
        headers = {
            "user-agent": f"toolbay/{__version__}",
            **self._headers,
            "accept-encoding": "identity",
            "toolbay-tenant": call.session.tenant.name,
            "toolbay-session-id": call.session.id,
            "toolbay-call-id": call.id,
        }
        try:
            # A client for each call, so that no cookie and no MCP session passes from one tenant to another.
            async with httpx2.AsyncClient(
                headers=headers,
                verify=self._tls,
                timeout=self._read_timeout_s,
                event_hooks={"response": [traffic.watch]},
            ) as http:
                outcome = await self._exchange(http, traffic, arguments)
        except Exception as error:
            cause = innermost(error)
            failure = traffic.refusal or self._failure(cause, call)
            return Outcome(failure.message, error=failure)
        if outcome.error and traffic.refusal:
            raise traffic.refusal
        return outcome

    def _failure(self, cause: BaseException, call: Call) -> ToolError:
        """Turn an exception into a ToolError. Only the log gets the cause, which may name the server."""
        if isinstance(cause, ToolError):
            return cause
        message = functools.reduce(lambda text, masker: masker.text(text), self._maskers, repr(cause))
        logger.warning("A custom tool's server failed", extra={"tool": call.name, "cause": message[:1000]})
        if isinstance(cause, httpx2.ConnectError):
            return ToolError(ErrorCode.TOOL_FAILED, "The tool's server can't be reached. Try again later.")
        return ToolError(
            ErrorCode.TOOL_FAILED,
            "The tool's server broke off, or its answer is malformed. The call may have had effects.",
        )


@functools.cache
def _tls() -> ssl.SSLContext:
    return httpx2.create_ssl_context()


def _maskers(headers: dict[str, str]) -> list[Masker]:
    """Build maskers for each header value, and for the bare credential in one such as `Bearer …`."""
    secrets = {name: value for name, value in headers.items() if name not in _PUBLIC_HEADERS}
    credentials = {name: value.partition(" ")[2] for name, value in secrets.items()}
    return [
        Masker({name: value for name, value in values.items() if len(value) >= MIN_SECRET_CHARS})
        for values in (secrets, credentials)
    ]


def _masked(outcome: Outcome[CustomData], masker: Masker) -> Outcome[CustomData]:
    error, data = outcome.error, outcome.data
    return Outcome(
        masker.text(outcome.output),
        data and replace(data, value=masked_json(data.value, masker)),
        error=error and ToolError(error.code, masker.text(error.message)),
    )


def innermost(error: BaseException) -> BaseException:
    """Unwrap an error from the exception groups of the MCP SDK's task groups."""
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    return error


async def post(
    url: str, http: httpx2.AsyncClient, traffic: Traffic, arguments: dict[str, Any]
) -> Outcome[CustomData]:
    response = await http.post(url, json=arguments)
    status = response.status_code
    # The body of a redirect would only name another address of the operator's.
    text = "" if httpx2.codes.is_redirect(status) else _text_of(response)
    data = CustomData(status=status, value=_value_of(text, response))
    message = f"The tool's server answered with status {status}."
    if response.is_success:
        return Outcome(text or with_notices("", message), data)
    # The status comes first, so that truncation keeps it.
    return Outcome(f"{message}\n{text}".rstrip(), data, error=ToolError(ErrorCode.TOOL_FAILED, message))


def _text_of(response: httpx2.Response) -> str:
    body = response.content
    encoding = response.charset_encoding or json.detect_encoding(body)
    with contextlib.suppress(ValueError, LookupError):
        # Encoded again, since some codecs give lone surrogates.
        if b"\0" not in (text := body.decode(encoding)).encode():
            return text.removeprefix("\ufeff")
    return with_notices(
        "", f"The answer is {len(body)} bytes that are not text, or its Content-Type lacks the right charset."
    )


def _value_of(text: str, response: httpx2.Response) -> Any:
    media_type = response.headers.get("content-type", "").partition(";")[0].strip().lower()
    if media_type.endswith(("/json", "+json")) and not has_too_many_values(text.encode()):
        with contextlib.suppress(ValueError):
            return pydantic_core.from_json(text, allow_inf_nan=False)
    return None
