"""Decides whether a failed request is tried again, and when."""

import random

import httpx

from toolbay.client.errors import FOREIGN, ApiError

DEFAULT_RETRIES = 8
MAX_WAIT_S = 60

_FIRST_WAIT_S = 0.25
_LONGEST_BACKOFF_S = 8
_BRIEF_RETRIES = 2
_TRANSIENT_CODES = {"rate_limited", "too_many_calls", FOREIGN}
_NEVER_SENT = (httpx.ConnectError, httpx.ConnectTimeout, httpx.PoolTimeout)
_LOST = (httpx.NetworkError, httpx.RemoteProtocolError, httpx.DecodingError)

Failure = httpx.RequestError | ApiError


class Attempts:
    """The attempts at one request. `repeatable` says that it does no harm if the server gets it twice."""

    def __init__(self, retries: int, *, repeatable: bool, server_seen: bool) -> None:
        self._retries = retries
        self._repeatable = repeatable
        self._server_seen = server_seen
        self._failures = 0
        self.may_have_run = False

    def wait_after(self, failure: Failure) -> float | None:
        """Count a failure, and return the seconds until the next attempt, or None to give up."""
        self._failures += 1
        if self._failures > min(self._retries, self._allowed(failure)):
            return None
        self.may_have_run |= _may_have_arrived(failure)
        backoff = min(_FIRST_WAIT_S * 2 ** min(self._failures - 1, 16), _LONGEST_BACKOFF_S)
        asked = (isinstance(failure, ApiError) and failure.retry_after_s) or 0
        return max(asked, backoff) * random.uniform(1, 1.25) if asked <= MAX_WAIT_S else None

    def progressed(self) -> None:
        """Reset the count of failures, after a stream has made progress."""
        self._failures = 0
        self._server_seen = True

    def _allowed(self, failure: Failure) -> int:
        if isinstance(failure, _NEVER_SENT):
            # A server that has answered may be restarting. One that never has is more likely a wrong URL.
            return self._retries if self._server_seen or self.may_have_run else _BRIEF_RETRIES
        if _may_have_arrived(failure):
            return self._retries if self._repeatable else 0
        if not isinstance(failure, ApiError):
            return 0
        if failure.status == 429:
            return self._retries if failure.code in _TRANSIENT_CODES else 0
        if failure.status == 503:
            return _BRIEF_RETRIES if failure.code == "sandbox_failed" else self._retries
        return 0


def _may_have_arrived(failure: Failure) -> bool:
    if isinstance(failure, ApiError):
        return failure.code == FOREIGN and failure.status in (502, 503, 504)
    return isinstance(failure, _LOST) and not isinstance(failure, _NEVER_SENT)
