"""One namespace of the API server, with objects as plain JSON and the library's errors translated."""

import asyncio
import contextlib
import json
import os
import random
from collections.abc import AsyncGenerator, Iterator
from typing import Any, Literal

import aiohttp
from kubernetes_asyncio import client, config

from toolbay.backends.errors import BackendUnavailable
from toolbay.schemas.settings.backends import KubernetesSettings

Json = dict[str, Any]
Kind = Literal["pods", "persistentvolumeclaims", "events", "networkpolicies"]

_CALL_TIMEOUT_S = 30
_WATCH_S = 60
_REWATCH_S = 0.5
_HEARTBEAT_S = 30
"""Many a load balancer in front of an API server drops a connection that is silent for a minute."""
_PAGE_SIZE = 500
_TRIES = 5
_REASON_CHARACTERS = 1000


class Refusal(BackendUnavailable):
    """The API server answered with an error."""

    def __init__(self, status: int, body: bytes) -> None:
        fields: Json = {}
        with contextlib.suppress(ValueError, TypeError):
            fields = dict(json.loads(body))
        self.status = status
        self.reason = str(fields.get("message") or body.decode(errors="replace"))[:_REASON_CHARACTERS]
        # A proxy's 404 says nothing about the object.
        self.is_not_found = fields.get("reason") == "NotFound" and "name" in (fields.get("details") or {})
        self.is_conflict = fields.get("reason") == "Conflict"
        super().__init__(f"The cluster answered {status}: {self.reason}")


class KubernetesApi:
    def __init__(self, settings: KubernetesSettings) -> None:
        self.namespace = settings.namespace
        self._settings = settings
        self._api: client.ApiClient | None = None
        self._opening = asyncio.Lock()

    async def get(self, kind: Kind, name: str) -> Json | None:
        return await self._unless_missing("GET", f"{self._path(kind)}/{name}")

    async def find_all(self, kind: Kind, **selectors: str) -> list[Json]:
        items: list[Json] = []
        query = selectors | {"limit": str(_PAGE_SIZE)}
        while True:
            page = await self._call("GET", self._path(kind), query)
            items += page["items"]
            if not (token := page["metadata"].get("continue")):
                return items
            query["continue"] = token

    async def create(self, kind: Kind, body: Json) -> Json | None:
        """Create an object. Returns None if the name is taken."""
        try:
            return await self._call("POST", self._path(kind), body=body)
        except Refusal as refusal:
            if refusal.status == 409 and "already exists" in refusal.reason:
                return None
            raise

    async def patch(self, kind: Kind, name: str, body: Json) -> Json:
        return await self._call("PATCH", f"{self._path(kind)}/{name}", body=body)

    async def delete(self, kind: Kind, name: str, uid: str | None = None) -> None:
        """Begin the deletion. With a uid, a successor of the same name is left alone."""
        options = {"preconditions": {"uid": uid}} if uid else None
        try:
            await self._unless_missing("DELETE", f"{self._path(kind)}/{name}", options)
        except Refusal as refusal:
            if not (uid and refusal.status == 409):
                raise

    async def follow(self, kind: Kind, name: str) -> AsyncGenerator[Json | None]:
        """Yield the object as it is now, and after each change. None while there is no such object."""
        path, query = self._path(kind), {"fieldSelector": f"metadata.name={name}"}
        while True:
            listed = await self._call("GET", path, query)
            yield next(iter(listed["items"]), None)
            since = {
                "resourceVersion": listed["metadata"]["resourceVersion"],
                "timeoutSeconds": str(_WATCH_S),
            }
            with self._outages():
                async with await self._send("GET", path, query | since | {"watch": "true"}, None) as response:
                    # A watch that breaks off proves nothing. The next listing tells an outage.
                    with contextlib.suppress(aiohttp.ClientError, TimeoutError, ValueError):
                        async for line in response.content:
                            if (event := json.loads(line))["type"] == "ERROR":
                                break
                            yield None if event["type"] == "DELETED" else event["object"]
            # A proxy may end every watch at once.
            await asyncio.sleep(_REWATCH_S)

    async def wait_until_gone(self, kind: Kind, target: Json) -> None:
        """Wait until an object is gone."""
        async with contextlib.aclosing(self.follow(kind, target["metadata"]["name"])) as states:
            async for found in states:
                if not found or found["metadata"]["uid"] != target["metadata"]["uid"]:
                    return

    async def last_lines(self, pod: str, count: int) -> list[bytes]:
        """Read the end of the log of a pod that has one container."""
        with self._outages():
            path = f"{self._path('pods')}/{pod}/log"
            async with await self._send("GET", path, {"tailLines": str(count)}, None) as response:
                return (await response.read()).splitlines()

    async def execute(self, pod: str, container: str, command: list[str]) -> aiohttp.ClientWebSocketResponse:
        """Exec over a WebSocket. The library's client waits for the command's end, and keeps only text."""
        api = await self._client()
        streams = [(name, "true") for name in ("stdin", "stdout", "stderr")]
        headers = {each["key"]: each["value"] for each in (await api.configuration.auth_settings()).values()}
        with self._outages():
            try:
                async with asyncio.timeout(_CALL_TIMEOUT_S):
                    socket: aiohttp.ClientWebSocketResponse = await api.rest_client.pool_manager.ws_connect(
                        f"{api.configuration.host}{self._path('pods')}/{pod}/exec",
                        params=[("container", container), *streams, *(("command", word) for word in command)],
                        headers=headers,
                        protocols=["v4.channel.k8s.io"],
                        heartbeat=_HEARTBEAT_S,
                        proxy=api.configuration.proxy,
                        server_hostname=api.configuration.tls_server_name,
                    )
                    return socket
            except aiohttp.WSServerHandshakeError as error:
                raise Refusal(error.status, f"no exec in the pod {pod}".encode()) from None

    async def close(self) -> None:
        if self._api is not None:
            await self._api.close()
            self._api = None

    def _path(self, kind: Kind) -> str:
        group = "apis/networking.k8s.io" if kind == "networkpolicies" else "api"
        return f"/{group}/v1/namespaces/{self.namespace}/{kind}"

    async def _unless_missing(self, method: str, path: str, body: Json | None = None) -> Json | None:
        try:
            return await self._call(method, path, body=body)
        except Refusal as refusal:
            if refusal.is_not_found:
                return None
            raise

    async def _call(
        self, method: str, path: str, query: dict[str, str] | None = None, body: Json | None = None
    ) -> Json:
        with self._outages():
            async with await self._send(method, path, query or {}, body) as response:
                answer: Json = await response.json()
                return answer

    async def _send(
        self, method: str, path: str, query: dict[str, str], body: Json | None
    ) -> aiohttp.ClientResponse:
        api = await self._client()
        media_type = "application/strategic-merge-patch+json" if method == "PATCH" else "application/json"
        tries = 0
        while True:
            response: aiohttp.ClientResponse = await api.call_api(
                path,
                method,
                query_params=list(query.items()),
                header_params={"Accept": "application/json", "Content-Type": media_type},
                body=body,
                auth_settings=["BearerToken"],
                _preload_content=False,
                _request_timeout=_CALL_TIMEOUT_S + (_WATCH_S if "watch" in query else 0),
            )
            if response.ok:
                return response
            refusal, tries = Refusal(response.status, await response.read()), tries + 1
            if response.status == 401 and tries == 1:
                # The token that a kubeconfig's plugin gave has run out.
                await self._log_in(api.configuration)
            elif response.status == 429 and tries < _TRIES:
                await asyncio.sleep(tries)
            elif refusal.is_conflict and method == "POST" and tries < _TRIES:
                # Creations at the same moment race to update the namespace's ResourceQuota.
                await asyncio.sleep(random.uniform(0, tries / 2))
            else:
                raise refusal

    async def _client(self) -> client.ApiClient:
        async with self._opening:
            if self._api is None:
                configuration = client.Configuration()
                await self._log_in(configuration)
                # Each running sandbox keeps a connection.
                configuration.connection_pool_maxsize = 0
                with self._outages():
                    self._api = client.ApiClient(configuration)
            return self._api

    async def _log_in(self, configuration: client.Configuration) -> None:
        file, context = self._settings.kubeconfig, self._settings.context
        try:
            if not (file or context) and "KUBERNETES_SERVICE_HOST" in os.environ:
                config.load_incluster_config(configuration)
            else:
                await config.load_kube_config(
                    file and str(file), context, configuration, persist_config=False
                )
        except Exception as error:  # A malformed file raises whatever the library trips over.
            raise BackendUnavailable(
                f"There is no usable login for a cluster: {error}. Run Toolbay in a pod with a service "
                "account, or set kubernetes.kubeconfig."
            ) from error

    @contextlib.contextmanager
    def _outages(self) -> Iterator[None]:
        try:
            yield
        except (aiohttp.ClientError, OSError, json.JSONDecodeError) as error:
            cause = str(error) or "it did not answer in time"
            raise BackendUnavailable(f"The cluster's API server can't be reached: {cause}.") from error
