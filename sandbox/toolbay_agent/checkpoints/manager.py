"""A session's checkpoints: takes them, and keeps them within their limits."""

import contextlib
import errno
import os
import threading
import time
from collections.abc import Callable, Collection, Iterable, Iterator
from typing import NamedTuple

from toolbay_agent.call import Call
from toolbay_agent.checkpoints.aliases import Aliases, Marks
from toolbay_agent.checkpoints.change_tracker import ChangeTracker
from toolbay_agent.checkpoints.extras import Extras, State, View, trees_of
from toolbay_agent.checkpoints.fingerprints import Fingerprints, is_partial
from toolbay_agent.checkpoints.history import History, Saved
from toolbay_agent.checkpoints.ignore_rules import IgnoreLoader
from toolbay_agent.checkpoints.report import count, shown
from toolbay_agent.checkpoints.size_estimate import SizeEstimate
from toolbay_agent.checkpoints.stat_cache import StatCache
from toolbay_agent.checkpoints.state_diff import differences
from toolbay_agent.checkpoints.store import Damaged, Store
from toolbay_agent.checkpoints.survey import Contents, Survey
from toolbay_agent.checkpoints.tree_diff import compare
from toolbay_agent.checkpoints.trees import Reason, blocks_of, entries_in, leaves_of
from toolbay_agent.checkpoints.watches import Watches
from toolbay_agent.errors import ErrorCode, ToolError
from toolbay_agent.models.checkpoints import MAX_LEFT_OUT, Kind
from toolbay_agent.policy import MIB
from toolbay_agent.session import Session
from toolbay_agent.worktrees.stack import WorktreeStack

_LOCK_POLL_S = 0.05
_SHARE_OF_DISK = 3
"""Checkpoints get a third of the disk: a scan may briefly double that, and must not stop the sandbox."""
_KEPT_AFTER_TRIM = 0.75
"""Well under the limit, so that the next checkpoint does not need another trim."""
_LEFT_WORKTREES = 3
"""How many of the worktrees that the session has left are still scanned."""


class LiveSet:
    def __init__(self, store: Store) -> None:
        self.objects: set[bytes] = set()
        self.size_bytes = 0
        self._store = store
        self._read: set[bytes] = set()

    def add(self, trees: Iterable[bytes], max_bytes: float = float("inf")) -> bool:
        """Add the trees' objects, unless the total would pass `max_bytes`. Return whether they fitted."""
        store, pending = self._store, list(trees)
        objects: set[bytes] = set()
        read: set[bytes] = set()
        while pending:
            objects.add(tree := pending.pop())
            # A damaged checkpoint must not keep the others from being cleaned up.
            with contextlib.suppress(Damaged):
                for leaf in set(leaves_of(store, tree)) - self._read - read:
                    read.add(leaf)
                    for entry in entries_in(store, [leaf]).values():
                        if entry.is_directory:
                            pending.append(entry.digest)
                        elif entry.mode:
                            objects.update([entry.digest, *blocks_of(store, entry)])
        objects = (objects | read) - self.objects
        if (size := self.size_bytes + store.size_of(objects)) > max_bytes:
            return False
        self.objects |= objects
        self._read |= read
        self.size_bytes = size
        return True


class ScanResult(NamedTuple):
    """The workspace as one scan found it. It is stored, but lasts only if it is saved or pinned."""

    tree: bytes
    extras: bytes
    include_ignored: bool
    files: int
    skipped: list[tuple[bytes, Reason]]
    seen_ns: int
    partial: Marks
    """The directories whose fingerprints don't cover all that is in them."""


class KnownChanges(NamedTuple):
    """The only paths that have changed since an earlier scan."""

    since: ScanResult
    paths: Collection[bytes]


class CheckpointManager:
    """One session's checkpoints. Call every method but `using` and `pinned` inside `using`."""

    store: Store

    def __init__(self, session: Session) -> None:
        self.history = History(session)
        self.ignore_loader = IgnoreLoader()
        self.targets: list[frozenset[bytes]] = []
        """For each running call, the paths that it is about to change. Every scan covers them."""
        self.just_undone: dict[str, set[bytes]] = {}
        """Where an `undo` ended, if no call has come since, with the Extras paths that it handled."""
        self.idle_commands = 0
        """How many commands since the last step have changed nothing."""
        self._session = session
        self._fingerprints = Fingerprints()
        self._aliases = Aliases(session)
        self._tracker = ChangeTracker(session)
        self._entries = 0
        """How many watches the last scan could have used."""
        self._contents: Contents = {}
        self._directory = os.path.join(session.state_dir, "checkpoints")
        self._lock = threading.RLock()
        self._stat_caches: dict[bool, StatCache] = {}
        self._pins: list[bytes] = []
        self._new_bytes = 0
        self._is_loaded = False

    @property
    def workspace(self) -> bytes:
        """The workspace's real path, with a trailing slash."""
        return os.fsencode(os.path.realpath(self._session.setup.workspace)).rstrip(b"/") + b"/"

    @property
    def max_bytes(self) -> int:
        limit, disk_mb = self._session.policy.max_checkpoint_bytes, self._session.setup.disk_mb
        return min(limit, disk_mb * MIB // _SHARE_OF_DISK) if disk_mb else limit

    @contextlib.contextmanager
    def using(self, check: Callable[[], None]) -> Iterator["CheckpointManager"]:
        """Hold the lock, waiting for it for as long as `check` does not raise."""
        while not self._lock.acquire(timeout=_LOCK_POLL_S):
            check()
        try:
            if not (self._is_loaded and self.store.is_intact()):
                self.store, self._stat_caches, self._contents = Store(f"{self._directory}/packs"), {}, {}
                self._tracker.forget()
                self._is_loaded = True
            with contextlib.closing(self.store):
                yield self
        except Damaged:
            self._forget_stat_caches()
            raise
        finally:
            self._lock.release()

    @contextlib.contextmanager
    def pinned(self, *states: State) -> Iterator[None]:
        """Protect these states and their checkpoints from eviction, in a block that begins inside `using`."""
        self._pins += (trees := trees_of(*states))
        try:
            yield
        finally:
            for tree in trees:
                self._pins.remove(tree)

    def look(
        self,
        check: Callable[[], None],
        *,
        include_ignored: bool = False,
        like: Saved | None = None,
        fit_in: int | None = None,
        changed: KnownChanges | None = None,
    ) -> ScanResult:
        """Scan the workspace, covering all that `like` covers.

        The scan may pass the limit, by as much again: a session that is at its limit must be able to go back.
        Only a scan that is to be saved evicts older checkpoints. With the rest, it must `fit_in` these bytes.
        """
        if self.store.size_bytes > self.max_bytes:
            # What an earlier scan stored, and nobody saved, must not use up this one's space.
            self.collect()
        include_ignored = like.include_ignored if like else include_ignored
        if include_ignored not in self._stat_caches:
            name = "stamps-all" if include_ignored else "stamps"
            self._stat_caches[include_ignored] = StatCache(f"{self._directory}/{name}.jsonl", self.store)
        store, limit, size = self.store, self.max_bytes, self.store.size_bytes
        ceiling = max(min(size, limit) + limit, size)

        def check_space() -> None:
            check()
            if store.size_bytes > ceiling:
                raise self._no_space_error()

        try:
            # Only automatic checkpoints come often enough to be worth watches.
            is_tracked = self._session.setup.auto_checkpoints and not (like or include_ignored)
            with self._tracker.watches(self._entries) if is_tracked else contextlib.nullcontext() as watches:
                scan = self._survey(check_space, watches, include_ignored, like, changed)
            added = store.size_bytes - size
            if fit_in is not None and store.size_bytes > limit:
                self._trim(scan, fit_in)
        except (ToolError, OSError) as error:
            if store.size_bytes > limit or getattr(error, "errno", None) in (errno.ENOSPC, errno.EDQUOT):
                self.collect()
            raise
        self._new_bytes += added
        return scan

    def estimate_size(self, check: Callable[[], None]) -> int:
        """Add up the size of the files that a checkpoint of the workspace would contain."""
        estimate = SizeEstimate(
            store=self.store,
            stat_cache=StatCache(os.devnull, self.store),
            ignore_loader=self.ignore_loader,
            max_file_bytes=self._session.policy.max_checkpoint_file_bytes,
            check=check,
        )
        for path in (b"", *self._worktrees()[0]):
            estimate.run(os.path.join(self.workspace, path, b""))
        return estimate.size_bytes

    def change_times(self, directory: bytes, check: Callable[[], None]) -> set[int]:
        worktrees = {os.path.join(self.workspace, path, b"") for path in self._worktrees()[0]}
        return self._fingerprints.change_times(os.path.join(self.workspace, directory), worktrees, check)

    def take(self, call: Call, label: str | None, *, include_ignored: bool) -> Saved:
        limit = self._session.policy.max_checkpoints
        if sum(saved.is_manual for saved in self.history.all()) >= limit:
            message = f"The session has {limit} manual checkpoints, which is its limit. Delete some."
            raise ToolError(ErrorCode.LIMIT_REACHED, message)
        scan = self.look(call.check, include_ignored=include_ignored, fit_in=self.max_bytes)
        self.history.step_to(saved := self.save(scan, "manual", call, label))
        return saved

    def record_state(self, scan: ScanResult, kind: Kind, call: Call) -> Saved:
        """Put this state on top of the undo stack, saving a new checkpoint only if it is not there yet."""
        self.history.step_to(saved := self.matching_checkpoint(scan) or self.save(scan, kind, call))
        return saved

    def matching_checkpoint(self, scan: ScanResult) -> Saved | None:
        """Return the undo stack's latest checkpoint, if it has all that the scan has and nothing differs."""
        latest = self.history.latest()
        if latest and latest.include_ignored == scan.include_ignored and latest.tree in self.store:
            with contextlib.suppress(Damaged):
                is_other = any(compare(self.store, latest.tree, scan.tree, obstacles=True))
                if not (is_other or differences(self.store, latest, scan).listed(self.store)):
                    return self.history.amend(latest, scan.extras, scan.seen_ns)
        return None

    def save(self, scan: ScanResult, kind: Kind, call: Call, label: str | None = None) -> Saved:
        counts, start = None, len(self.workspace)
        if latest := self.history.latest():
            with contextlib.suppress(Damaged):
                counts = vars(count(differences(self.store, latest, scan).listed(self.store)))
        saved = self.history.add(
            scan.tree,
            scan.extras,
            scan.seen_ns,
            label=label,
            kind=kind,
            call_id=f"call_{call.id.hex()}",
            include_ignored=scan.include_ignored,
            files=scan.files,
            counts=counts,
            stored_bytes=self._new_bytes,
            left_out=[
                {"path": shown(path[start:]), "reason": reason.name.lower()}
                for path, reason in sorted(scan.skipped)[:MAX_LEFT_OUT]
            ],
        )
        self._new_bytes = 0
        if (excess := self.history.count() - self._session.policy.max_checkpoints) > 0:
            for old in [each for each in self._evictable() if each not in (saved, latest)][:excess]:
                self.history.remove(old.id)
        return saved

    def unsaved_paths(self, *states: Saved | ScanResult) -> list[str]:
        """List the files that any of these states left out, although git does not ignore them."""
        paths, start = set[str](), len(self.workspace)
        for state in states:
            if isinstance(state, ScanResult):
                paths.update(shown(path[start:]) for path, why in state.skipped if why is not Reason.SPECIAL)
            else:
                left_out = self.history.left_out(state.id)
                paths.update(each["path"] for each in left_out if each["reason"] != "special")
        return sorted(paths)

    def collect(self) -> None:
        """Free the space that no checkpoint needs."""
        live = LiveSet(self.store)
        live.add([*self._pins, *trees_of(*self.history.all())])
        self._sweep(live)

    def _survey(
        self,
        check: Callable[[], None],
        watches: Watches | None,
        include_ignored: bool,
        like: Saved | None,
        changed: KnownChanges | None,
    ) -> ScanResult:
        store, earlier = self.store, View.of(self.store, like) if like else None
        covered = earlier.extras if earlier else Extras()
        targets = frozenset[bytes]().union(*list(self.targets))
        scanned, made = self._worktrees()
        self.ignore_loader.env = {"HOME": self._session.home} | self._session.env
        survey = Survey(
            store=store,
            stat_cache=self._stat_caches[include_ignored],
            ignore_loader=None if include_ignored else self.ignore_loader,
            max_file_bytes=self._session.policy.max_checkpoint_file_bytes,
            check=check,
            watches=watches,
            workspace=self.workspace,
            fingerprints=self._fingerprints,
            worktrees={*scanned, *covered.worktrees},
            made_worktrees=made,
            followed={*targets, *self.history.followed(), *covered.followed()},
            wanted={*targets, *covered.restorable()},
            targets=targets,
            max_bytes=self.max_bytes,
            known=self._contents,
        )
        tree = survey.survey(earlier, like.tree if like and not include_ignored else None)
        self._entries = self._entries if include_ignored else survey.entries + survey.sampled
        seen_ns, marks, self._contents = time.time_ns(), survey.extras.marks, survey.read
        partial = {path: mark for path, mark in marks.items() if is_partial(mark)}
        self._fingerprints.settle(seen_ns if partial else 0)
        if changed:
            self._aliases.add(Extras.load(store, changed.since.extras).marks, marks, changed.paths)
            if partial:
                self.history.account_for(changed.since.seen_ns, seen_ns)
        self._aliases.apply(marks)
        extras = survey.extras.put(store)
        return ScanResult(tree, extras, include_ignored, survey.files, survey.skipped, seen_ns, partial)

    def _worktrees(self) -> tuple[list[bytes], list[bytes]]:
        """Return the worktrees to scan, and all that the session has made."""
        stack = self._session.part(WorktreeStack)
        entered = stack.entries
        paths = [os.fsencode(each.path).removeprefix(self.workspace) for each in (*entered, *stack.left)]
        return paths[: len(entered) + _LEFT_WORKTREES], paths

    def _trim(self, current: ScanResult, max_bytes: int) -> None:
        """Drop the oldest automatic checkpoints, but none if the current tree would not fit even then."""
        live, evictable = LiveSet(self.store), self._evictable()
        live.add([*self._pins, *trees_of(*set(self.history.all()) - set(evictable))])
        if not live.add(trees_of(current), max(max_bytes, live.size_bytes)):
            raise self._no_space_error()
        # The newest is what `undo` goes back to, so it may use all of the room.
        room = float(self.max_bytes)
        while evictable and live.add(trees_of(evictable[-1]), max(room, live.size_bytes)):
            evictable.pop()
            room = self.max_bytes * _KEPT_AFTER_TRIM
        for saved in evictable:
            self.history.remove(saved.id)
        self._sweep(live)

    def _evictable(self) -> list[Saved]:
        """List the automatic checkpoints that may be evicted, oldest first."""
        needed = self.history.unfinished or ()
        automatic = (saved for saved in self.history.all() if not saved.is_manual)
        pins = set(self._pins)
        return [saved for saved in automatic if saved.id not in needed and not pins >= set(trees_of(saved))]

    def _sweep(self, live: LiveSet) -> None:
        for stat_cache in self._stat_caches.values():
            stat_cache.keep_only(live.objects)
        self._remove_saved_stat_caches()
        self.store.keep_only(live.objects, self.max_bytes)

    def _forget_stat_caches(self) -> None:
        self._stat_caches = {}
        self._remove_saved_stat_caches()

    def _remove_saved_stat_caches(self) -> None:
        """Delete the saved stat caches. A stamp implies stored content, so it must go before any object."""
        self._contents = {}
        self._tracker.forget()
        for name in ("stamps", "stamps-all"):
            with contextlib.suppress(FileNotFoundError):
                os.unlink(f"{self._directory}/{name}.jsonl")

    def _no_space_error(self) -> ToolError:
        return ToolError(
            ErrorCode.NO_SPACE,
            f"The workspace does not fit in the {self.max_bytes / MIB:.0f} MiB that this session's "
            "checkpoints may take. Delete large files or manual checkpoints, or list what is generated in a "
            ".gitignore.",
        )
