"""Keeps all sandboxes of a host, together, within a part of its inotify limits.

The kernel counts instances and watches for each user across the host, and tells nobody how many are left.
So the part that checkpoints may take is cut into shares, each of which is a byte of a file that all sandboxes
have. A sandbox owns the bytes that it alone has locked, and the kernel unlocks them however it ends.
"""

import fcntl
import os
import struct

LIMITS_DIR = "/proc/sys/fs/inotify"

_PART_OF_INSTANCES = 1 / 4
_PART_OF_WATCHES = 1 / 2
_MAX_SHARES = 256
_FLOCK = struct.Struct("hhqqi4x")


class WatchBudget:
    """One sandbox's shares. Whoever has any may open one instance."""

    def __init__(self, shared_file: str) -> None:
        """Raises OSError if the kernel does not tell its limits."""
        self._shares = min(int(_limit("max_user_instances") * _PART_OF_INSTANCES), _MAX_SHARES)
        self._watches_each = int(_limit("max_user_watches") * _PART_OF_WATCHES) // max(self._shares, 1)
        self._owned: set[int] = set()
        self._fd = os.open(shared_file, os.O_RDONLY)

    @property
    def watches(self) -> int:
        return len(self._owned) * self._watches_each

    def grow_to(self, watches: int) -> bool:
        """Take free shares until they allow this many watches, and return whether they do."""
        for share in range(self._shares if watches <= self._shares * self._watches_each else 0):
            if self.watches >= watches:
                break
            if share not in self._owned and self._take(share):
                self._owned.add(share)
        return self.watches >= watches

    def close(self) -> None:
        os.close(self._fd)

    def _take(self, share: int) -> bool:
        # A read-only file takes only read locks, which don't exclude each other. So lock first and then ask
        # who else has: of two that race, at least one sees the other.
        self._lock(fcntl.F_OFD_SETLK, fcntl.F_RDLCK, share)
        is_alone = self._lock(fcntl.F_OFD_GETLK, fcntl.F_WRLCK, share) == fcntl.F_UNLCK
        if not is_alone:
            self._lock(fcntl.F_OFD_SETLK, fcntl.F_UNLCK, share)
        return is_alone

    def _lock(self, command: int, kind: int, share: int) -> int:
        answer = fcntl.fcntl(self._fd, command, _FLOCK.pack(kind, os.SEEK_SET, share, 1, 0))
        return int(_FLOCK.unpack(answer)[0])


def _limit(name: str) -> int:
    with open(f"{LIMITS_DIR}/{name}", "rb", buffering=0) as file:
        return int(file.read())
