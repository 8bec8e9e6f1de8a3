"""The calls that a session's journal has started and not finished."""

from toolbay.schemas.events import EventType
from toolbay.schemas.records import SessionRecord


class OpenCalls:
    """They are stored in the record with each event, so a restart needs no search for them."""

    def __init__(self, record: SessionRecord) -> None:
        self._record = record
        self._ids = set(record.open_calls.split())
        self.abandoned = set(self._ids)
        """Those that nothing in this process is going to finish."""

    def note(self, kind: EventType, call_id: str) -> None:
        if kind is EventType.CALL_STARTED:
            self._ids.add(call_id)
            self._changed(call_id)
        elif kind is EventType.CALL_FINISHED:
            self.forget(call_id)

    def abandon(self, call_id: str) -> None:
        """The work on a call is over. Does nothing if that finished it."""
        if call_id in self._ids:
            self.abandoned.add(call_id)

    def forget(self, call_id: str) -> None:
        self._ids.discard(call_id)
        self._changed(call_id)

    def _changed(self, call_id: str) -> None:
        self.abandoned.discard(call_id)
        self._record.open_calls = " ".join(self._ids)
