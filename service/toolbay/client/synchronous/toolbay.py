# Generated from ../asynchronous/toolbay.py by `make openapi`. Don't edit.
"""The client of one server."""

import copy
import ssl
from typing import Self

import httpx

from toolbay.client import models
from toolbay.client.discovery import find_key, find_url
from toolbay.client.messages import Request
from toolbay.client.retries import DEFAULT_RETRIES
from toolbay.client.synchronous.operations import ServerOperations
from toolbay.client.synchronous.runtime import opening
from toolbay.client.synchronous.session import Session
from toolbay.client.synchronous.transport import Transport


class Toolbay(ServerOperations[Session]):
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
        http: httpx.Client | None = None,
    ) -> None:
        found = find_url(url)
        self._transport = Transport(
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
    def get_session(self, session_id: str, *, check: bool = True) -> Session:
        """A session by its id. Like any other, it is deleted at the end of a `with` block.

        With `check=False` nothing is sent, and `info` waits for a `refresh`. That reaches the journal of a
        session that has been deleted.
        """
        session = Session(self._transport, session_id)
        if check:
            session.refresh()
        return session

    def get_metrics(self) -> str:
        """The server's metrics, in Prometheus's text format."""
        return (self._transport.send(Request("GET", "/metrics"))).decode()

    def close(self) -> None:
        """Closes the connections. Sessions live on."""
        self._transport.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.url!r})"

    def _adopt(self, info: models.SessionInfo) -> Session:
        return Session(self._transport, info.id, info)
