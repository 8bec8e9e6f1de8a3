"""The variables that commands exported or unset, which later commands start with."""

import os
import threading
from collections.abc import Mapping

from toolbay_agent.policy import KIB
from toolbay_agent.session import Session

MAX_VARIABLE_BYTES = 128 * KIB
"""Linux starts no program whose environment has a longer `NAME=value`, counting its closing NUL."""
MAX_TOTAL_BYTES = 512 * KIB
"""A quarter of the usual room for a program's arguments and environment."""

_ENTRY_OVERHEAD_BYTES = 2


class Exports:
    """The session's exports. A secret or a network setting is not saved, so it ends with the agent."""

    def __init__(self, session: Session) -> None:
        self._session = session
        self._lock = threading.Lock()
        self._record = session.record("exports")
        self._values: dict[str, str | None] = {name: saved["value"] for name, saved in self._record.items()}

    def values(self) -> dict[str, str | None]:
        """Return the variables. None stands for one that was unset."""
        with self._lock:
            return dict(self._values)

    def clear(self) -> None:
        with self._lock:
            for name in self._values:
                self._record.set(name, None)
            self._values.clear()

    def forget_old_values(self) -> None:
        """Rewrite the record, whose file also contains the variables' earlier values."""
        with self._lock:
            saved = self._record.items()
            self._record.clear()
            for name, entry in saved:
                self._record.set(name, entry)

    def update(self, changes: Mapping[str, str | None]) -> list[str]:
        """Apply one command's changes. Returns the names of those that are too large to carry over."""
        refused = []
        with self._lock:
            total = sum(_size(name, value) for name, value in self._values.items())
            for name, value in sorted(changes.items(), key=lambda change: _size(*change)):
                size = _size(name, value)
                growth = size - _size(name, self._values.get(name))
                if size > MAX_VARIABLE_BYTES or total + growth > MAX_TOTAL_BYTES:
                    refused.append(name)
                    continue
                total += growth
                self._values[name] = value
                self._record.set(name, {"value": value} if self._may_be_saved(name, value or "") else None)
        return refused

    def _may_be_saved(self, name: str, value: str) -> bool:
        """Whether a variable may be saved. It would reach forks, which have their own secrets and network."""
        setup = self._session.setup
        is_of_network = name in setup.network_env or any(f"127.0.0.1:{port}" in value for port in setup.ports)
        return not (is_of_network or any(self._session.masker.spans(value)))


def _size(name: str, value: str | None) -> int:
    return 0 if value is None else len(name) + len(os.fsencode(value)) + _ENTRY_OVERHEAD_BYTES
