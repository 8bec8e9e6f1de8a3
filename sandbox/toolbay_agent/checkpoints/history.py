"""The list of checkpoints, and the undo stack: the states that `undo` goes back through."""

import os
import time
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from toolbay_agent.errors import ErrorCode, ToolError
from toolbay_agent.models.checkpoints import Checkpoint
from toolbay_agent.models.processes import timestamp
from toolbay_agent.session import Session
from toolbay_agent.text.budget import printable

_MAX_UNDO_STACK = 10_000
_MAX_PERIODS = 500
_MAX_FOLLOWED = 200
_SUGGESTED = 8
_UNSAVED = "unsaved"
"""On the undo stack, a state that has no checkpoint."""
_NEVER_NS = 2**63


class Saved(NamedTuple):
    id: str
    tree: bytes
    include_ignored: bool
    is_manual: bool
    extras: bytes | None


class Unfinished(NamedTuple):
    """A restore that has begun to change files."""

    target: str
    before: str


class History:
    def __init__(self, session: Session) -> None:
        self._session = session
        self._list = session.record("checkpoints/list")
        self._undo_stack = session.record("checkpoints/trail", _MAX_UNDO_STACK)
        self._notes = session.record("checkpoints/notes")
        self._details = session.record("checkpoints/details")
        """Each checkpoint's mutable fields. Updating the list itself would move it to the end."""
        self._periods = session.record("checkpoints/periods", _MAX_PERIODS)
        self._followed = session.record("checkpoints/followed", _MAX_FOLLOWED)

    def all(self) -> list[Saved]:
        """List the checkpoints, oldest first."""
        return [self._saved(fields) for _, fields in self._list.items()]

    def count(self) -> int:
        return len(self._list.items())

    def get(self, id_: str) -> Saved | None:
        fields = self._list.get(id_)
        return self._saved(fields) if fields else None

    def find(self, reference: str) -> Saved:
        """Find a checkpoint by id, or else the newest with this label."""
        if found := self.get(reference):
            return found
        newest = [fields for _, fields in reversed(self._list.items())]
        label = self._session.masker.text(reference)
        for fields in newest:
            if fields["label"] in (reference, label):
                return self._saved(fields)
        names = ", ".join(f"{each['id']} ({each['label'] or each['kind']})" for each in newest[:_SUGGESTED])
        known = f"The newest are {names}." if newest else "This session has none."
        raise ToolError(ErrorCode.NOT_FOUND, f"There is no checkpoint {printable(reference)}. {known}")

    def describe(self, id_: str) -> Checkpoint:
        return Checkpoint(**{name: value for name, value in self._list.get(id_).items() if name != "tree"})

    def left_out(self, id_: str) -> list[dict[str, str]]:
        """List the paths that a checkpoint left out, each a LeftOut as JSON data."""
        return list(self._list.get(id_)["left_out"])

    def add(self, tree: bytes, extras: bytes, reached_ns: int, **described: Any) -> Saved:
        """Add a checkpoint. `described` is the rest of a Checkpoint's fields, as JSON data."""
        newest = max((number_of(id_) for id_, _ in self._list.items()[-1:]), default=0)
        number = max(self._notes.get("last_number") or 0, newest) + 1
        self._notes.set("last_number", number)
        fields = {"id": f"cp_{number}", "created_at": timestamp(), "tree": tree.hex(), **described}
        self._details.set(f"cp_{number}", {"extras": extras.hex(), "reached_ns": reached_ns})
        self._list.set(f"cp_{number}", fields)
        return self._saved(fields)

    def amend(self, saved: Saved, extras: bytes, seen_ns: int) -> Saved:
        """Give a checkpoint later Extras of the same state, which may cover other paths."""
        self._update(saved, extras=extras.hex(), reached_ns=min(self.times(saved)[0], seen_ns))
        return saved._replace(extras=extras)

    def times(self, saved: Saved) -> tuple[int, int]:
        """Return when a checkpoint's state was first seen, and when the last step from it began."""
        details = self._details.get(saved.id) or {}
        reached_ns = details.get("reached_ns", _NEVER_NS)
        return reached_ns, details.get("left_ns", reached_ns)

    def note_left(self, saved: Saved, left_ns: int) -> None:
        self._update(saved, left_ns=left_ns)

    def restores_extras(self, saved: Saved) -> bool:
        """Whether restoring it by name also restores ignored files, worktrees and files outside."""
        return bool((self._details.get(saved.id) or {}).get("restores_extras"))

    def note_extras_changed(self, before: Saved) -> None:
        """Make a restore of `before` revert a step's Extras too, unless it is a manual checkpoint."""
        if not before.is_manual:
            self._update(before, restores_extras=True)

    def account_for(self, start_ns: int, end_ns: int) -> None:
        """Record that this period's changes in ignored directories have been saved or reported."""
        if start_ns < end_ns:
            self._periods.set(str(start_ns), end_ns)

    def newest_unaccounted(self, times: Iterable[int]) -> int:
        periods = [(int(start), end) for start, end in self._periods.items()]
        left = (at for at in sorted(times, reverse=True) if not any(a < at <= b for a, b in periods))
        return next(left, 0)

    def followed(self) -> list[bytes]:
        """List the paths in ignored directories, or outside, that calls most recently wrote by name."""
        return [os.fsencode(path) for path, _ in self._followed.items()]

    def follow(self, paths: list[bytes]) -> None:
        for path in paths[-_MAX_FOLLOWED:]:
            self._followed.set(os.fsdecode(path), time.time_ns())

    def _update(self, saved: Saved, **details: object) -> None:
        self._details.set(saved.id, (self._details.get(saved.id) or {}) | details)

    def _saved(self, fields: dict[str, Any]) -> Saved:
        tree, is_manual = bytes.fromhex(fields["tree"]), fields["kind"] == "manual"
        extras = bytes.fromhex((self._details.get(fields["id"]) or {}).get("extras", ""))
        return Saved(fields["id"], tree, fields["include_ignored"], is_manual, extras or None)

    def remove(self, id_: str) -> None:
        self._list.set(id_, None)
        self._details.set(id_, None)
        if (unfinished := self.unfinished) and unfinished.target == id_:
            self.unfinished = None

    def undo_stack(self) -> Iterator[tuple[int, Saved | None]]:
        """Yield the states that led here, newest first, with their positions. None has no checkpoint."""
        for position, id_ in reversed(self._undo_stack.items()):
            yield int(position), self.get(id_)

    def latest(self) -> Saved | None:
        return next((saved for _, saved in self.undo_stack() if saved), None)

    def step_to(self, saved: Saved | None) -> None:
        """Push a state on the undo stack, unless it is on top. None is a state that could not be saved."""
        position, last = (self._undo_stack.items() or [("0", None)])[-1]
        if last != (id_ := saved.id if saved else _UNSAVED):
            self._undo_stack.set(str(int(position) + 1), id_)

    def back_to(self, position: float) -> None:
        """Pop the states after this position off the undo stack."""
        for later, _ in self._undo_stack.items():
            if int(later) > position:
                self._undo_stack.set(later, None)

    @property
    def unfinished(self) -> Unfinished | None:
        ids = self._notes.get("unfinished")
        return Unfinished(*ids) if ids else None

    @unfinished.setter
    def unfinished(self, restore: Unfinished | None) -> None:
        self._notes.set("unfinished", restore and list(restore))


def number_of(id_: str) -> int:
    return int(id_.removeprefix("cp_"))
