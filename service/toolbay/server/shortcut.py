"""Takes a well-formed tool call straight to the pipeline.

FastAPI's routing and dependencies would cost more than the rest of the call. This does what the route in
`tools.py` does, and leaves to that route whatever it would have to refuse as invalid.
"""

import re
from typing import Any

from starlette.types import ASGIApp, Message, Receive, Scope, Send

from toolbay.calls.runner import CallRunner
from toolbay.core.buffers import request_buffers
from toolbay.core.json_parsing import parse_small
from toolbay.core.pacing import SLICE
from toolbay.core.types import adapter
from toolbay.schemas.built_in import BUILT_IN
from toolbay.server.dependencies import IDEMPOTENCY_KEY_PATTERN
from toolbay.server.routing import hold_answer
from toolbay_agent.definition import Tool

_PATH = re.compile(r"/v1/sessions/([^/]{1,64})/tools/([^/]+)")
_KEY = re.compile(IDEMPOTENCY_KEY_PATTERN.encode())


class Shortcut:
    """Plain ASGI middleware, inside Edge."""

    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        is_plain = scope.get("method") == "POST" and not scope["query_string"]
        found = is_plain and _PATH.fullmatch(scope["path"].removeprefix(scope.get("root_path", "")))
        if found and (tool := BUILT_IN.get(found[2])):
            # Of a repeated header, the route takes the first.
            headers = dict(reversed(scope["headers"]))
            key, size = headers.get(b"idempotency-key"), int(headers.get(b"content-length", 0))
            if 0 < size <= SLICE and (key is None or _KEY.fullmatch(key)):
                scope["state"]["operation"] = tool.name
                if (body := await _call(scope, receive, send, found[1], tool, key)) is None:
                    return
                receive = _repeating(body, receive)
        await self._app(scope, receive, send)


async def _call(
    scope: Scope, receive: Receive, send: Send, session_id: str, tool: Tool[Any, Any], key: bytes | None
) -> bytes | None:
    """Returns the body if the request is still to be answered."""
    state, chunks, hold = scope["state"], [], request_buffers.get().hold
    while True:
        if (message := await receive())["type"] != "http.request":
            return None
        chunks.append(chunk := message.get("body", b""))
        hold(len(chunk))
        if not message.get("more_body"):
            break
    try:
        arguments = adapter(tool.arguments).validate_python(parse_small(body := b"".join(chunks)))
    except ValueError:
        return body
    caller, service = state["caller"], state["service"]
    session = service.sessions.find(caller, session_id)
    state["mask"] = session.masker.text
    result = await CallRunner(caller, session, service.pipeline).tool(
        tool, arguments, key.decode() if key else None
    )
    answer = result.__pydantic_serializer__.to_json(result)
    del result  # Only the answer is counted while it waits to be read.
    hold_answer(scope, len(answer))
    headers = [(b"content-length", b"%d" % len(answer)), (b"content-type", b"application/json")]
    await send({"type": "http.response.start", "status": 200, "headers": headers})
    await send({"type": "http.response.body", "body": answer})
    return None


def _repeating(body: bytes, receive: Receive) -> Receive:
    unread: list[Message] = [{"type": "http.request", "body": body}]

    async def again() -> Message:
        return unread.pop() if unread else await receive()

    return again
