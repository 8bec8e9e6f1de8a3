"""Tracks a sandbox's disk use cheaply: an upper bound from free space, and a walk only to correct it."""

import math
import os
import resource
import time
from collections.abc import Callable, Collection

from toolbay_agent import disk_usage, mounts
from toolbay_agent.layout import Storage
from toolbay_agent.policy import MIB
from toolbay_agent.records import Record

MAX_DEPTH = 4096
WALK_SHARE = 0.1
"""The share of time for walks that find little growth, because something else took the free space."""
WALK_BURST_S = 1.0
UNSEEN_BYTES = 1024 * MIB
"""What the next agent assumes was written between this one's last check and its end."""

_SAVE_STEP_BYTES = 64 * MIB
_BLOCK_BYTES = 512
_BOUND = "bound_bytes"


def mark_empty(record: Record) -> None:
    """Note that a new sandbox has no files, which spares it a first walk."""
    record.set(_BOUND, 0)
    record.close()


class DiskMeter:
    """The last measurement, and how free space has changed since. One thread uses it at a time."""

    def __init__(self, storage: Storage, record: Record) -> None:
        self._storage = storage
        self._record = record
        disks = {_disk_size(path): path for path in (*storage.layer[:1], *storage.volumes[:1])}
        self._disks = [mounts.descriptor(path) or path for path in disks.values()]
        self._free_bytes = self._read_free_bytes()
        self._children_bytes = _written_by_children()
        self._fallen_bytes = self._written_bytes = 0
        saved = record.get(_BOUND)
        self.upper_bytes: float = saved if isinstance(saved, int) else math.inf
        """The last measurement plus every fall in free space since, or all known writes if they are more."""
        self.lower_bytes = 0
        """The last measurement less every rise in free space since."""
        self.size_bytes = 0
        """The last measurement."""
        self.is_too_deep = False
        """Whether the last walk gave up. The files then count as over any limit."""
        self._saved_bytes = -math.inf
        self._paid_at = 0.0
        """When the walks so far will have taken no more than their share of time."""

    @property
    def may_walk(self) -> bool:
        return self._paid_at - time.monotonic() <= WALK_BURST_S / WALK_SHARE

    def update(self, written_bytes: int = 0) -> None:
        """Move the bounds, with a system call for each disk and one more. Pass the agent's own writes."""
        before, self._free_bytes = self._free_bytes, self._read_free_bytes()
        earlier, self._children_bytes = self._children_bytes, _written_by_children()
        # Another's deletion can hide a fall, and a command's writes are known only once it has ended.
        growth = max(self._fallen_bytes, self._written_bytes)
        self._fallen_bytes += max(before - self._free_bytes, 0)
        self._written_bytes += written_bytes + self._children_bytes - earlier
        self.upper_bytes += max(self._fallen_bytes, self._written_bytes) - growth
        self.lower_bytes -= max(self._free_bytes - before, 0)
        if self.upper_bytes < math.inf and abs(self.upper_bytes - self._saved_bytes) > _SAVE_STEP_BYTES:
            self._saved_bytes = self.upper_bytes
            self._record.set(_BOUND, int(self.upper_bytes) + UNSEEN_BYTES)

    def measure(
        self, limit_bytes: int, skipped: Collection[str] = (), on_over: Callable[[], object] = bool
    ) -> None:
        """Walk the files. A walk is free if it finds half of the room under the limit used up.

        `on_over` is called before the slow walk of the layer if the volumes alone are over the limit.
        """
        self.update()
        began, before, storage = time.monotonic(), self.size_bytes, self._storage
        skipped = {*disk_usage.mount_points(), *skipped}
        try:
            size = disk_usage.used_bytes(storage.volumes, skipped, max_depth=MAX_DEPTH)
            if size + storage.offset_bytes > limit_bytes:
                on_over()
            size += disk_usage.used_bytes(
                storage.layer, skipped, since_ns=storage.since_ns, max_depth=MAX_DEPTH
            )
            size, self.is_too_deep = max(size + storage.offset_bytes, 0), False
        except disk_usage.TooDeep:
            size, self.is_too_deep = limit_bytes + 1, True
        self.upper_bytes = self.lower_bytes = self.size_bytes = size
        self._fallen_bytes = self._written_bytes = 0
        if not 0 < limit_bytes - before <= 2 * (size - before):
            self._paid_at = max(self._paid_at, began) + (time.monotonic() - began) / WALK_SHARE
        self.update()

    def _read_free_bytes(self) -> int:
        total = 0
        for place in self._disks:
            try:
                disk = os.statvfs(place)
            except OSError:
                continue
            total += disk.f_bfree * disk.f_frsize
        return total


def _written_by_children() -> int:
    return resource.getrusage(resource.RUSAGE_CHILDREN).ru_oublock * _BLOCK_BYTES


def _disk_size(path: str) -> int | None:
    """Tell disks apart by their size: an overlay has an id of its own, and its disk's figures."""
    try:
        disk = os.statvfs(path)
    except OSError:
        return None
    return disk.f_blocks * disk.f_frsize
