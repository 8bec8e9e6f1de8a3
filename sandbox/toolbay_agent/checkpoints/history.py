"""The list of checkpoints, and the trail of states that `undo` walks back along."""

import time
from collections.abc import Iterator
from typing import Any, NamedTuple

from toolbay_agent.checkpoints.models import Checkpoint
from toolbay_agent.errors import ErrorCode, ToolError
from toolbay_agent.search.report import printable
from toolbay_agent.session import Session

_MAX_TRAIL = 10_000
_SUGGESTED = 8


class Saved(NamedTuple):
    id: str
    tree: bytes
    include_ignored: bool
    is_manual: bool


class Unfinished(NamedTuple):
    """A restore that has begun to change files."""

    target: str
    before: str


class History:
    def __init__(self, session: Session) -> None:
        self._session = session
        self._list = session.record("checkpoints/list")
        self._trail = session.record("checkpoints/trail", _MAX_TRAIL)
        self._notes = session.record("checkpoints/notes")

    def all(self) -> list[Saved]:
        """Oldest first."""
        return [_saved(fields) for _, fields in self._list.items()]

    def count(self) -> int:
        return len(self._list.items())

    def get(self, id_: str) -> Saved | None:
        fields = self._list.get(id_)
        return _saved(fields) if fields else None

    def find(self, reference: str) -> Saved:
        """By id, or else the newest with this label."""
        if found := self.get(reference):
            return found
        newest = [fields for _, fields in reversed(self._list.items())]
        label = self._session.masker.text(reference)
        for fields in newest:
            if fields["label"] in (reference, label):
                return _saved(fields)
        names = ", ".join(f"{each['id']} ({each['label'] or each['kind']})" for each in newest[:_SUGGESTED])
        known = f"The newest are {names}." if newest else "This session has none."
        raise ToolError(ErrorCode.NOT_FOUND, f"There is no checkpoint {printable(reference)}. {known}")

    def describe(self, id_: str) -> Checkpoint:
        return Checkpoint(**{name: value for name, value in self._list.get(id_).items() if name != "tree"})

    def left_out(self, id_: str) -> list[dict[str, str]]:
        """Each a LeftOut, as JSON data."""
        return list(self._list.get(id_)["left_out"])

    def add(self, tree: bytes, **described: Any) -> Saved:
        """`described` is the rest of a Checkpoint's fields, as JSON data."""
        newest = max((number_of(id_) for id_, _ in self._list.items()[-1:]), default=0)
        number = max(self._notes.get("last_number") or 0, newest) + 1
        self._notes.set("last_number", number)
        fields = {"id": f"cp_{number}", "created_at": _now(), "tree": tree.hex(), **described}
        self._list.set(f"cp_{number}", fields)
        return _saved(fields)

    def remove(self, id_: str) -> None:
        self._list.set(id_, None)
        if (unfinished := self.unfinished) and unfinished.target == id_:
            self.unfinished = None

    def trail(self) -> Iterator[tuple[int, Saved]]:
        """The states that led here, last first, each with its place."""
        for place, id_ in reversed(self._trail.items()):
            if saved := self.get(id_):
                yield int(place), saved

    def latest(self) -> Saved | None:
        return next((saved for _, saved in self.trail()), None)

    def step_to(self, saved: Saved) -> None:
        place, last = (self._trail.items() or [("0", None)])[-1]
        if last != saved.id:
            self._trail.set(str(int(place) + 1), saved.id)

    def back_to(self, place: float) -> None:
        """Forget the steps after this one."""
        for later, _ in self._trail.items():
            if int(later) > place:
                self._trail.set(later, None)

    @property
    def unfinished(self) -> Unfinished | None:
        ids = self._notes.get("unfinished")
        return Unfinished(*ids) if ids else None

    @unfinished.setter
    def unfinished(self, restore: Unfinished | None) -> None:
        self._notes.set("unfinished", restore and list(restore))


def number_of(id_: str) -> int:
    return int(id_.removeprefix("cp_"))


def _saved(fields: dict[str, Any]) -> Saved:
    tree = bytes.fromhex(fields["tree"])
    return Saved(fields["id"], tree, fields["include_ignored"], fields["kind"] == "manual")


def _now() -> str:
    seconds, nanoseconds = divmod(time.time_ns(), 10**9)
    return f"{time.strftime('%Y-%m-%dT%H:%M:%S', time.gmtime(seconds))}.{nanoseconds // 1000:06}Z"
