"""Where inotify reports every change."""

import os
import re
from typing import NamedTuple

_LOCAL = {b"ext2", b"ext3", b"ext4", b"xfs", b"btrfs", b"tmpfs", b"overlay"}
"""The files of FUSE and of network file systems can change without this kernel's knowledge."""
_MIN_KERNEL = (5, 10)
"""This also leaves out gVisor, which gives its version as 4 and does not see what the host changes."""
_MOUNT = re.compile(rb"(?m)^((?:\S+ ){4})(\S+) .*? - (\S+)")
_ESCAPE = re.compile(rb"\\([0-7]{3})")


class Mount(NamedTuple):
    source: bytes
    """Its id, its parent's, its device, and the directory that it shows."""
    point: bytes
    kind: bytes


def is_kernel_reliable() -> bool:
    return tuple(map(int, re.findall(r"\d+", os.uname().release)[:2])) >= _MIN_KERNEL


def mount_table() -> bytes:
    with open("/proc/self/mountinfo", "rb", buffering=0) as file:
        return file.read()


def mounts_of(directory: bytes, table: bytes) -> list[Mount]:
    """List the mounts that a tree lies on. The path is real, and ends in a slash."""
    mounts = [
        Mount(source, _unescaped(point).rstrip(b"/") + b"/", kind)
        for source, point, kind in _MOUNT.findall(table)
    ]
    own = max((each.point for each in mounts if directory.startswith(each.point)), key=len, default=None)
    return [each for each in mounts if each.point == own or each.point.startswith(directory)] if own else []


def are_local(mounts: list[Mount]) -> bool:
    return bool(mounts) and all(each.kind in _LOCAL for each in mounts)


def _unescaped(path: bytes) -> bytes:
    return _ESCAPE.sub(lambda found: bytes([int(found[1], 8)]), path)
