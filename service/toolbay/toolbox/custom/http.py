"""The `http` executor: the arguments are the JSON body of a POST, and the answer is the output."""

import contextlib
import json
from typing import Any

import httpx2
import pydantic_core

from toolbay.json_values import has_too_many_values
from toolbay.toolbox.custom.remote import Traffic
from toolbay_agent.definition import Outcome
from toolbay_agent.errors import ErrorCode, ToolError
from toolbay_agent.raw.custom import CustomData
from toolbay_agent.text.budget import with_notices


async def post(
    url: str, http: httpx2.AsyncClient, traffic: Traffic, arguments: dict[str, Any]
) -> Outcome[CustomData]:
    response = await http.post(url, json=arguments)
    status = response.status_code
    # The body of a redirect would only name another address of the operator's.
    text = "" if httpx2.codes.is_redirect(status) else _text_of(response)
    data = CustomData(status=status, value=_value_of(text, response))
    said = f"The tool's server answered with status {status}."
    if response.is_success:
        return Outcome(text or with_notices("", said), data)
    # First, where a cut leaves it.
    return Outcome(f"{said}\n{text}".rstrip(), data, error=ToolError(ErrorCode.TOOL_FAILED, said))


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
