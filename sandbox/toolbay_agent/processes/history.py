"""The commands that the `bash` tool has run."""

import threading

from toolbay_agent.models.processes import ProcessStatus, restored
from toolbay_agent.session import Session

MAX_COMMANDS = 1000


class History:
    """The session's command history, which outlives the agent."""

    def __init__(self, session: Session) -> None:
        self._lock = threading.Lock()
        self._record = session.record("history", MAX_COMMANDS)
        for id_, saved in self._record.items():
            try:
                self._record.set(id_, vars(restored(saved)))
            except TypeError:
                self._record.set(id_, None)

    def open(self) -> None:
        self._record.open()

    def note(self, status: ProcessStatus) -> None:
        """Add a command that has started, or update one that has ended unless it was cleared meanwhile."""
        with self._lock:
            if status.state == "running" or self._record.get(status.id):
                self._record.set(status.id, vars(status))

    def commands(self) -> list[ProcessStatus]:
        """Return the commands, oldest first."""
        statuses = (ProcessStatus(**saved) for _, saved in self._record.items())
        return sorted(statuses, key=lambda status: status.started_at)

    def clear(self) -> None:
        with self._lock:
            self._record.clear()
