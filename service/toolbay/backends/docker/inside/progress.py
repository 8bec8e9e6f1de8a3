"""Reports how far a long copy has got."""

import json
import time
from collections.abc import Callable

_INTERVAL_S = 0.25


def _print(message: dict[str, object]) -> None:
    print(json.dumps(message), flush=True)


class Progress:
    """Counts copied bytes. A copy that ends quickly reports nothing, and is never measured."""

    def __init__(
        self, measure: Callable[[], int], send: Callable[[dict[str, object]], None] = _print
    ) -> None:
        self._measure = measure
        self._send = send
        self._done_bytes = 0
        self._total_bytes: int | None = None
        self._due_at = time.monotonic() + _INTERVAL_S

    def __call__(self, size_bytes: int) -> None:
        self._done_bytes += size_bytes
        if time.monotonic() >= self._due_at:
            if self._total_bytes is None:
                self._total_bytes = self._measure()
            self._send({"progress": [self._done_bytes, max(self._total_bytes, self._done_bytes)]})
            self._due_at = time.monotonic() + _INTERVAL_S
