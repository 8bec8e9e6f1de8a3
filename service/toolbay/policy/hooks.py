"""The operator's own code, as Python entry points or signed webhooks."""

import asyncio
import base64
import contextlib
import hmac
import inspect
import logging
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from fnmatch import fnmatchcase
from importlib.metadata import entry_points
from typing import Annotated, Any, Literal

import httpx2
import pydantic_core
from pydantic import Field, HttpUrl, SecretStr, model_validator

from toolbay.core.errors import StartupError
from toolbay.core.json_parsing import parse_stream
from toolbay.core.json_writing import json_pieces
from toolbay.core.pacing import paced
from toolbay.core.types import Input, new_id

ENTRY_POINT_GROUP = "toolbay.hooks"
MAX_ANSWER_BYTES = 64 * 1024 * 1024
MAX_WAITING_EVENTS = 2000

logger = logging.getLogger(__name__)

Json = dict[str, Any]
Stage = Literal["before", "observe", "persist"]


class HookSettings(Input):
    """One `[[hooks]]` table."""

    stage: Stage
    entry_point: str | None = None
    """The name of an entry point in the group `toolbay.hooks`."""
    url: HttpUrl | None = None
    secret: SecretStr | None = None
    """Signs each request to `url`."""
    tools: list[str] | None = None
    """Names or globs. By default the hook sees every call, and the events that belong to none."""
    timeout_ms: Annotated[int, Field(ge=1, le=600_000)] = 5000

    @model_validator(mode="after")
    def _has_one_target(self) -> "HookSettings":
        if (self.entry_point is None) == (self.url is None):
            raise ValueError("a hook has either an entry_point or a url")
        if self.url and not self.secret:
            raise ValueError("a hook with a url needs a secret")
        return self


class BeforeAnswer(Input):
    arguments: Json | None = None
    cancel: Annotated[str, Field(max_length=2000)] | None = None


class PersistAnswer(Input):
    data: Json | None = None


class HookFailed(Exception):
    """A hook raised, ran out of time or gave a malformed answer. The cause is in the log."""


class Hook:
    def __init__(self, settings: HookSettings, call: Callable[[Json], Awaitable[object]]) -> None:
        self.settings = settings
        self._call = call

    def covers(self, tool: str | None) -> bool:
        tools = self.settings.tools
        return tools is None or (tool is not None and any(fnmatchcase(tool, glob) for glob in tools))

    async def ask(self, message: Json, answer: type[Input] | None = None) -> Any:
        """Call the hook, and validate its answer as the model `answer`. No answer sets no field."""
        try:
            async with asyncio.timeout(self.settings.timeout_ms / 1000):
                given = await self._call(message)
            return answer and answer.model_validate(given or {})
        except Exception as error:
            name = self.settings.entry_point or (self.settings.url and self.settings.url.host)
            logger.warning(
                "A hook failed", extra={"hook": name, "stage": self.settings.stage, "cause": repr(error)}
            )
            raise HookFailed from error


class Hooks:
    def __init__(self, settings: Sequence[HookSettings]) -> None:
        self._http: httpx2.AsyncClient | None = None
        self._threads = ThreadPoolExecutor(thread_name_prefix="hook")
        self._hooks = [
            Hook(one, self._webhook(one) if one.url else self._entry_point(one)) for one in settings
        ]
        self._queues: dict[Hook, asyncio.Queue[Json]] = {
            hook: asyncio.Queue(MAX_WAITING_EVENTS)
            for hook in self._hooks
            if hook.settings.stage == "observe"
        }
        self._observers = [asyncio.create_task(_observe(*pair)) for pair in self._queues.items()]

    def of(self, stage: Stage, tool: str | None) -> list[Hook]:
        """List the hooks of a stage that cover a tool, in the order of the configuration."""
        return self._hooks and [it for it in self._hooks if it.settings.stage == stage and it.covers(tool)]

    def observe(self, tool: str | None, event: Callable[[], Json]) -> None:
        """Hand an event to the observers without waiting for any. Each gets its events in order."""
        for hook in self.of("observe", tool):
            try:
                self._queues[hook].put_nowait(event())
            except asyncio.QueueFull:
                logger.warning("An observe hook is too far behind, and misses an event")

    async def close(self) -> None:
        waits = [asyncio.create_task(queue.join()) for queue in self._queues.values()]
        if waits:
            await asyncio.wait(waits, timeout=5)
        for task in (*waits, *self._observers):
            task.cancel()
        self._threads.shutdown(wait=False, cancel_futures=True)
        if self._http is not None:
            await self._http.aclose()

    def _entry_point(self, settings: HookSettings) -> Callable[[Json], Awaitable[object]]:
        found = entry_points(group=ENTRY_POINT_GROUP, name=settings.entry_point or "")
        if not found:
            raise StartupError(
                f"No installed package has the {ENTRY_POINT_GROUP} entry point {settings.entry_point}."
            )
        try:
            function = next(iter(found)).load()
        except Exception as error:
            raise StartupError(f"Can't load the hook {settings.entry_point}: {error!r}.") from None

        async def call(message: Json) -> object:
            # A copy, so that a hook changes things only through its answer.
            message = pydantic_core.to_jsonable_python(message)
            if inspect.iscoroutinefunction(function):
                return await function(message)
            return await asyncio.get_running_loop().run_in_executor(self._threads, function, message)

        return call

    def _webhook(self, settings: HookSettings) -> Callable[[Json], Awaitable[object]]:
        assert settings.secret is not None
        http = self._http = self._http or httpx2.AsyncClient(timeout=None)
        key = _signing_key(settings.secret.get_secret_value())

        async def call(message: Json) -> object:
            headers, body = await _signed_headers(message, key), paced(json_pieces(message))
            async with http.stream("POST", str(settings.url), content=body, headers=headers) as response:
                if not response.is_success:
                    raise ValueError(f"status {response.status_code}")
                if settings.stage != "observe":
                    return await parse_stream(_answer_of(response), lambda size: None)
                # Read to its end, so that the connection is kept.
                async for _ in _answer_of(response):
                    pass
                return None

        return call


async def _answer_of(response: httpx2.Response) -> AsyncIterator[bytes]:
    size = 0
    async for chunk in response.aiter_bytes():
        if (size := size + len(chunk)) > MAX_ANSWER_BYTES:
            raise ValueError("the answer is too large")
        yield chunk


async def _observe(hook: Hook, queue: asyncio.Queue[Json]) -> None:
    while True:
        with contextlib.suppress(HookFailed):
            await hook.ask(await queue.get())
        queue.task_done()


def _signing_key(secret: str) -> bytes:
    try:
        return (
            base64.b64decode(secret.removeprefix("whsec_"))
            if secret.startswith("whsec_")
            else secret.encode()
        )
    except ValueError:
        raise StartupError("A hook's secret that starts with whsec_ must go on in base64.") from None


async def _signed_headers(message: Json, key: bytes) -> dict[str, str]:
    """Sign a message, and return the headers of the Standard Webhooks scheme."""
    id_, timestamp = new_id("msg"), str(int(time.time()))
    signature, size = hmac.new(key, f"{id_}.{timestamp}.".encode(), "sha256"), 0
    async for piece in paced(json_pieces(message)):
        signature.update(piece)
        size += len(piece)
    return {
        "content-type": "application/json",
        "content-length": str(size),
        "webhook-id": id_,
        "webhook-timestamp": timestamp,
        "webhook-signature": f"v1,{base64.b64encode(signature.digest()).decode()}",
    }
