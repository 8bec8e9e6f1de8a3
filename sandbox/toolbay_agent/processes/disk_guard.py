"""Enforces `disk_mb` from inside. Over its limit a sandbox is full: it can read and delete, and not grow."""

import contextlib
import errno
import json
import math
import os
import threading
import time
from collections.abc import Iterator

from toolbay_agent import thread_gate
from toolbay_agent.disk_meter import MAX_DEPTH, DiskMeter, mark_empty
from toolbay_agent.layout import STORAGE_VARIABLE, Storage
from toolbay_agent.policy import MIB
from toolbay_agent.processes.descendants import has_children
from toolbay_agent.processes.write_block import WriteBlock
from toolbay_agent.session import Session

_RECORD = "disk"
_SHORTEST_PAUSE_S = 0.1
_ROUND_S = 1.0
_SCAN_PAUSE_S = 10.0
"""How long the timer goes on, once it has found a command running, before it lists the processes again."""
_LINGER_S = 60.0
"""How long the timer's thread waits for another call once nothing runs."""
_FASTEST_WRITER_BYTES_PER_S = 4096 * MIB
_HEADROOM_BYTES = 8 * MIB
"""How much more kept output is deleted than must be, so that the next write causes no walk."""


def note_new_sandbox(session: Session) -> None:
    """Record that the sandbox has no files yet."""
    if STORAGE_VARIABLE in os.environ:
        mark_empty(session.record(_RECORD))


def pause_s(room_bytes: float) -> float:
    """Return how long the timer may sleep: until the fastest writer could have used up the room."""
    return min(max(room_bytes / _FASTEST_WRITER_BYTES_PER_S, _SHORTEST_PAUSE_S), _ROUND_S)


class DiskGuard:
    """Decides whether the sandbox is full. Without a Storage it only applies the service's verdict."""

    def __init__(self, session: Session) -> None:
        self._session = session
        self._block = session.part(WriteBlock)
        self._block.review = lambda: self.check(may_have_freed=True)
        storage = os.environ.get(STORAGE_VARIABLE)
        self._meter = DiskMeter(Storage(**json.loads(storage)), session.record(_RECORD)) if storage else None
        self._uid = os.geteuid()
        self._lock = threading.Lock()
        self._is_over = False
        self._is_current = False
        """Whether there has been a walk since the last call began."""
        self._state_lock = threading.Lock()
        """Never held during a walk."""
        self._watch_began = threading.Condition(self._state_lock)
        self._watched_calls = 0
        self._scan_at = 0.0
        """Until then the timer takes it that something runs."""
        self._has_timer = False

    @property
    def is_full(self) -> bool:
        return self._is_over or self._session.setup.disk_full_bytes is not None

    @property
    def _limit_bytes(self) -> int:
        return (self._session.setup.disk_mb or 0) * MIB

    def prepare(self) -> None:
        """Save the first bound now, which writes a whole file, so that the first call need not."""
        with self._lock:
            if self._meter:
                self._meter.update()

    def apply(self) -> None:
        """Block or allow commands' writes, as the last measurement and the Setup say."""
        with self._state_lock:
            self._block.switch(self.is_full)

    def check(self, *, may_have_freed: bool = False) -> None:
        """Update the bound, and measure if it leaves in doubt whether the sandbox is full."""
        if not (meter := self._meter):
            return
        with self._lock:
            meter.update()
            if self._is_over:
                is_due = may_have_freed or (meter.lower_bytes <= self._limit_bytes and meter.may_walk)
            else:
                is_due = meter.upper_bytes > self._limit_bytes and meter.may_walk
            if is_due:
                self._measure(meter)

    def recount(self) -> None:
        """Measure whatever the bound says, unless the sandbox is full: others' deletions can hide growth."""
        with self._lock:
            if self._meter and not self.is_full:
                self._measure(self._meter)

    def require_room(self, size_bytes: int) -> None:
        """Raise OSError if this much more would pass the limit."""
        fits = True
        # A thread that acts as another user can't see every file. The timer measures for it.
        if (meter := self._meter) and os.geteuid() == self._uid:
            with self._lock:
                meter.update()
                room = self._limit_bytes - size_bytes
                if meter.size_bytes > room:
                    # Refuse on no figure that a deletion may have outdated.
                    is_due = meter.lower_bytes <= room or not (self._is_current or self._is_over)
                else:
                    is_due = meter.upper_bytes > room and meter.may_walk
                if is_due:
                    self._measure(meter, size_bytes)
                if fits := meter.size_bytes <= room:
                    meter.update(size_bytes)
        if self.is_full or not fits:
            raise OSError(errno.EDQUOT, f"Disk full: {self._size_in_words()}, and there is no room for this")

    def before_writing(self) -> None:
        """Check before a call that can write."""
        self._is_current = False
        with contextlib.suppress(OSError, MemoryError):
            self.check()
        self.apply()

    @contextlib.contextmanager
    def watching(self) -> Iterator[None]:
        """Have a timer check until the block and all commands have ended."""
        with self._state_lock:
            self._watched_calls += 1
            self._scan_at = time.monotonic() + _ROUND_S
            if self._has_timer:
                self._watch_began.notify()
            elif meter := self._meter:
                # At the process limit the next call tries again.
                with contextlib.suppress(RuntimeError):
                    threading.Thread(target=self._run_timer, args=[meter], name="disk", daemon=True).start()
                    self._has_timer = True
        try:
            yield
        finally:
            with self._state_lock:
                self._watched_calls -= 1
                self._scan_at = time.monotonic() + _ROUND_S

    def notice(self) -> str:
        """Tell the model of the size, the limit and what to do."""
        setup = self._session.setup
        if not self.is_full:
            return f"The sandbox is back under its disk limit, {setup.disk_mb} MiB. Later calls can write."
        advice = "Delete files that you don't need, and write in a later call."
        if setup.disk_refuses_commands:
            advice = "Its commands kept using more, so none is run. Free space with the `delete` tool."
        if setup.disk_full_bytes is not None:
            advice += " It is measured from outside, so a deletion takes some seconds to count."
        return (
            f"Disk full: {self._size_in_words()}, and its limit is {setup.disk_mb} MiB. "
            f"Files can be read and deleted, and none can grow. {advice}"
        )

    def _size_in_words(self) -> str:
        if self._meter and self._meter.is_too_deep:
            return f"the sandbox has directories over {MAX_DEPTH} levels deep, which can't be measured"
        size = self._meter.size_bytes if self._meter else 0
        if not self._is_over:
            size = self._session.setup.disk_full_bytes or size
        return f"the sandbox's files take {math.ceil(size / MIB)} MiB"

    def _measure(self, meter: DiskMeter, wanted_bytes: int = 0) -> None:
        """Measure the files apart from kept output, which then gives way to them and to `wanted_bytes`."""
        from toolbay_agent.processes.jobs import Jobs

        jobs = self._session.part(Jobs)
        meter.measure(self._limit_bytes, [jobs.directory], on_over=lambda: self._set_over(True))
        self._set_over(meter.size_bytes > self._limit_bytes)
        self._is_current = True
        if (excess := meter.size_bytes + wanted_bytes + jobs.output_bytes() - self._limit_bytes) > 0:
            jobs.shed_output(excess + _HEADROOM_BYTES)
        meter.upper_bytes += jobs.output_bytes()

    def _set_over(self, is_over: bool) -> None:
        self._is_over = is_over
        self.apply()

    def _run_timer(self, meter: DiskMeter) -> None:
        round_at = time.monotonic() + _ROUND_S
        while True:
            time.sleep(pause_s(self._limit_bytes - meter.upper_bytes))
            # The sandbox may be out of descriptors or memory for now.
            with thread_gate.working(), contextlib.suppress(OSError, MemoryError):
                self.check()
                if (moment := time.monotonic()) >= round_at:
                    round_at = moment + _ROUND_S
                    self._session.restore_records()
                    if moment >= self._scan_at and self._end_timer_if_idle():
                        return

    def _end_timer_if_idle(self) -> bool:
        """If nothing runs, wait for the next call to watch. Return true if none came."""
        from toolbay_agent.processes.shells import Shells

        spare = self._session.part(Shells).spare_pid
        with thread_gate.idle(), self._state_lock:
            moment = time.monotonic()
            if self._watched_calls or has_children(but=spare):
                self._scan_at = moment + _SCAN_PAUSE_S
            else:
                self._has_timer = self._watch_began.wait_for(lambda: self._scan_at > moment, _LINGER_S)
            return not self._has_timer
