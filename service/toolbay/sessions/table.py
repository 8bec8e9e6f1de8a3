"""Every session that is not deleted, by the replica that owns it."""

from toolbay.schemas.records import SessionRecord
from toolbay.sessions.session import LiveSession


class SessionTable:
    def __init__(self) -> None:
        self.owned: dict[str, LiveSession] = {}
        """The sessions that this replica serves. Without replicas, that is all."""
        self.remote: dict[str, SessionRecord] = {}
        """The other replicas' sessions, as of their last change of state or settings."""

    def __contains__(self, session_id: object) -> bool:
        return session_id in self.owned or session_id in self.remote

    def owned_records(self) -> list[SessionRecord]:
        return [session.record for session in self.owned.values()]

    def records(self) -> list[SessionRecord]:
        return [*self.owned_records(), *self.remote.values()]
