"""The client of one server."""

import copy
import ssl
from typing import Self

import httpx

from toolbay.client import models
from toolbay.client.asynchronous.operations import AsyncServerOperations
from toolbay.client.asynchronous.runtime import opening
from toolbay.client.asynchronous.session import AsyncSession
from toolbay.client.asynchronous.transport import AsyncTransport
from toolbay.client.discovery import find_key, find_url
from toolbay.client.messages import Request
from toolbay.client.retries import DEFAULT_RETRIES


class AsyncToolbay(AsyncServerOperations[AsyncSession]):
    """A Toolbay server. Making one sends nothing.

    Args:
        url: By default `TOOLBAY_URL`, or else the server on this machine.
        api_key: By default `TOOLBAY_API_KEY`, or else the key that the server on this machine saved.
        retries: How often a request is sent again after a lost connection or a passing refusal. With 0, no
            idempotency key is sent.
        timeout_s: How long the server may stay silent. By default for ever: calls have their own limits.
        verify: The certificates to trust, as httpx takes them.
        http: An httpx client of your own, which you close.
    """

    def __init__(
        self,
        url: str | None = None,
        api_key: str | None = None,
        *,
        retries: int = DEFAULT_RETRIES,
        timeout_s: float | None = None,
        verify: ssl.SSLContext | bool = True,
        http: httpx.AsyncClient | None = None,
    ) -> None:
        found = find_url(url)
        self._transport = AsyncTransport(
            found, find_key(api_key, found), retries=retries, timeout_s=timeout_s, verify=verify, http=http
        )

    @property
    def url(self) -> str:
        return str(self._transport.url)

    def with_options(
        self, *, retries: int | None = None, timeout_s: float | None = None, keyed: bool | None = None
    ) -> Self:
        """The same server over the same connections, with other options.

        With `keyed=False` no idempotency key is made. A call then ends with its connection, and is retried
        only if it merely reads or can't have run.
        """
        other = copy.copy(self)
        other._transport = self._transport.varied(retries, timeout_s, keyed)
        return other

    @opening
    async def get_session(self, session_id: str, *, check: bool = True) -> AsyncSession:
        """A session by its id. Like any other, it is deleted at the end of a `with` block.

        With `check=False` nothing is sent, and `info` waits for a `refresh`. That reaches the journal of a
        session that has been deleted.
        """
        session = AsyncSession(self._transport, session_id)
        if check:
            await session.refresh()
        return session

    async def get_metrics(self) -> str:
        """The server's metrics, in Prometheus's text format."""
        return (await self._transport.send(Request("GET", "/metrics"))).decode()

    async def aclose(self) -> None:
        """Closes the connections. Sessions live on."""
        await self._transport.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.url!r})"

    def _adopt(self, info: models.SessionInfo) -> AsyncSession:
        return AsyncSession(self._transport, info.id, info)
