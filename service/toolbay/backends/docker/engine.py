"""Calls the engine's API off the event loop, and translates what goes wrong."""

import asyncio
import contextlib
import http.client
import ssl
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any, TypeVar

import docker
import docker.errors
import urllib3.exceptions

from toolbay.backends.docker.endpoint import Endpoint, find_endpoint
from toolbay.backends.errors import BackendUnavailable
from toolbay.schemas.settings.backends import DockerSettings

T = TypeVar("T")
Json = dict[str, Any]
"""An object of the engine's API."""

_CALL_THREADS = 16
_TRANSFER_THREADS = 8
_PING_THREADS = 2
CALL_TIMEOUT_S = 120
_PING_TIMEOUT_S = 4
_SLOW_S = 2
_OLDEST_API_VERSION = "1.41"
_FAILURES = (OSError, docker.errors.DockerException, urllib3.exceptions.HTTPError, http.client.HTTPException)


class EngineRefusal(BackendUnavailable):
    """The engine answered with an error. Unless the caller knows what it means, the engine is failing."""

    def __init__(self, status: int, reason: str) -> None:
        super().__init__(f"The Docker engine reported an error: {reason}")
        self.status = status
        self.reason = reason


@contextlib.contextmanager
def tolerate(*statuses: int) -> Iterator[None]:
    try:
        yield
    except EngineRefusal as refusal:
        if refusal.status not in statuses:
            raise


@dataclass(frozen=True, kw_only=True)
class Link:
    """An engine that has answered."""

    endpoint: Endpoint
    api_version: str
    client: docker.APIClient
    tls_context: ssl.SSLContext | None


class Engine:
    """A Docker client. Each kind of work has its own threads, so pulls block no create, remove or check."""

    def __init__(self, settings: DockerSettings) -> None:
        self._settings = settings
        self._link: Link | None = None
        self._probe: asyncio.Task[BackendUnavailable | None] | None = None
        self._calls = ThreadPoolExecutor(_CALL_THREADS, "docker-call")
        self._transfers = ThreadPoolExecutor(_TRANSFER_THREADS, "docker-transfer")
        self._pings = ThreadPoolExecutor(_PING_THREADS, "docker-ping")

    async def ping(self) -> Link:
        """Raise BackendUnavailable, within a few seconds, unless an engine answers now."""
        try:
            async with asyncio.timeout(_PING_TIMEOUT_S + 1):
                return await asyncio.get_running_loop().run_in_executor(self._pings, self._ping)
        except TimeoutError as error:
            raise BackendUnavailable("The Docker engine does not answer in time.") from error

    async def link(self) -> Link:
        return self._link or await self.ping()

    async def call(self, request: Callable[[docker.APIClient], T]) -> T:
        """Make a short request. A cancelled one that was sent is waited for, so no clean-up overtakes it."""
        link = await self.link()
        work = self._calls.submit(self._run, link, request)
        result = asyncio.wrap_future(work)
        try:
            return await self.while_answering(result)
        except asyncio.CancelledError:
            if not work.cancel():
                with contextlib.suppress(Exception):
                    await self.while_answering(result)
            raise
        finally:
            result.cancel()

    async def while_answering(self, request: asyncio.Future[T]) -> T:
        """Wait for a request for as long as the engine answers pings: a slow engine is not a silent one."""
        while not (await asyncio.wait([request], timeout=_SLOW_S))[0]:
            if self._probe is None or self._probe.done():
                self._probe = asyncio.create_task(self._find_outage())
            if (outage := await asyncio.shield(self._probe)) and not request.done():
                raise outage
        return request.result()

    async def _find_outage(self) -> BackendUnavailable | None:
        try:
            await self.ping()
        except BackendUnavailable as outage:
            # Threads that are stuck on dead connections must not block calls once the engine is back.
            self._calls.shutdown(wait=False)
            self._calls, self._link = ThreadPoolExecutor(_CALL_THREADS, "docker-call"), None
            return outage
        return None

    async def find(self, request: Callable[[docker.APIClient], T]) -> T | None:
        """Make a request as `call` does, returning None for what the engine does not have."""
        with tolerate(404):
            return await self.call(request)
        return None

    async def transfer(
        self,
        request: Callable[[docker.APIClient], Iterable[Json]],
        on_event: Callable[[Json], None] = lambda _: None,
    ) -> None:
        """Follow a pull, an import or a build, which reports a late failure as an event under status 200."""
        loop = asyncio.get_running_loop()
        abandoned = threading.Event()

        def follow(client: docker.APIClient) -> None:
            for event in request(client):
                if abandoned.is_set():
                    return
                if reason := (event.get("errorDetail") or {}).get("message") or event.get("error"):
                    raise EngineRefusal(500, reason)
                loop.call_soon_threadsafe(on_event, event)

        try:
            await loop.run_in_executor(self._transfers, self._run, await self.link(), follow)
        finally:
            abandoned.set()

    def close(self) -> None:
        for executor in (self._calls, self._transfers, self._pings):
            executor.shutdown(wait=False, cancel_futures=True)
        if self._link:
            self._link.client.close()

    def _run(self, link: Link, request: Callable[[docker.APIClient], T]) -> T:
        try:
            return request(link.client)
        except docker.errors.APIError as error:
            raise EngineRefusal(error.status_code or 500, str(error.explanation or error)) from error
        except _FAILURES as error:
            # The engine may come back upgraded, with another API version.
            self._link = None
            raise unreachable(link.endpoint, error) from error

    def _ping(self) -> Link:
        endpoint = find_endpoint(self._settings)
        try:
            with _make_client(endpoint, _OLDEST_API_VERSION) as client:
                response = client.get(f"{client.base_url}/_ping", timeout=_PING_TIMEOUT_S)
            response.raise_for_status()
            if not (version := response.headers.get("API-Version")):
                raise BackendUnavailable(f"What answers at {endpoint.url} is not a Docker engine.")
            if response.headers.get("OSType", "linux") != "linux":
                raise BackendUnavailable(
                    f"The Docker engine at {endpoint.url} does not run Linux containers."
                )
            link = self._link
            if not link or (link.endpoint, link.api_version) != (endpoint, version):
                link = self._link = Link(
                    endpoint=endpoint,
                    api_version=version,
                    client=_make_client(endpoint, version),
                    tls_context=endpoint.tls.context() if endpoint.tls else None,
                )
        except _FAILURES as error:
            raise unreachable(endpoint, error) from error
        return link


def unreachable(endpoint: Endpoint, error: BaseException) -> BackendUnavailable:
    while cause := error.__cause__ or error.__context__:
        error = cause
    reason = getattr(error, "strerror", None) or str(error) or "it timed out"
    return BackendUnavailable(f"No Docker engine answers at {endpoint.url}: {reason}.")


def _make_client(endpoint: Endpoint, api_version: str) -> docker.APIClient:
    tls = endpoint.tls and docker.TLSConfig(endpoint.tls.identity, endpoint.tls.authority, verify=True)
    client = docker.APIClient(endpoint.url, api_version, CALL_TIMEOUT_S, tls or False)
    # Otherwise HTTPS_PROXY would divert these calls, and REQUESTS_CA_BUNDLE would replace the engine's CA.
    client.trust_env = False
    return client
