"""Chooses a sandbox's volumes, and fills and measures them."""

import ctypes
import itertools
import os
import stat
from typing import Any

from toolbay.backends.docker.inside import FILES_DIR
from toolbay.backends.docker.inside.copy_tree import MAX_DEPTH, TreeCopy
from toolbay.backends.docker.inside.plan_directories import is_system, make_plan
from toolbay.backends.docker.inside.progress import Progress
from toolbay_agent import disk_usage, layout
from toolbay_agent.realpath import is_under

MAX_SEED_BYTES = 32 * 1024 * 1024
MAX_SEED_ENTRIES = 2000
"""A larger directory of the image would slow every start, so it stays in the layer."""

_CAPABILITY_VERSION = 0x20080522
_ALSO_TEMPORARY = ("/var/tmp", "/run/lock")
_SYSTEM_BUT_WRITTEN = ("/tmp", "/var/tmp", "/root")


def plan(workspace: str, required: list[str], wanted: str) -> dict[str, Any]:
    """Plan as the session's user. Beyond the `required`, `wanted` volumes are `all`, `small` or `none`."""
    _drop_capabilities()
    answer: dict[str, Any] = make_plan(workspace, layout.TOOLBAY_DIR, layout.KIT_DIR, layout.STATE_DIR)
    if "refusal" in answer:
        return answer
    changes, volumes, in_layer = answer["changes"], list(required), list[str]()
    temporary = (
        path for path in map(os.path.realpath, _ALSO_TEMPORARY) if os.access(path, os.W_OK | os.X_OK)
    )
    for path in sorted({_outermost_made(path, changes) for path in (*answer.pop("writable"), *temporary)}):
        if any(is_under(path, os.path.realpath(volume)) for volume in volumes):
            continue
        if wanted == "all" and path == "/":
            return {"refusal": "the root directory is read-only on this server"}
        fits = wanted == "all" or (wanted == "small" and _may_move(path) and _is_small(path))
        (volumes if fits else in_layer).append(path)
    # Podman gives an image's empty volume to the container's user, and the seed is made as another.
    seeded = {os.path.realpath(path): _ownership(path) for path in required if os.path.isdir(path)} | {
        path: it for path, it in changes.items() if any(is_under(path, os.path.realpath(v)) for v in volumes)
    }
    # The engine makes the directories above a mount point, for root, so that the user can't write there.
    layered = {
        path: it
        for path, it in changes.items()
        if path not in seeded and any(is_under(path, kept) or is_under(kept, path) for kept in in_layer)
    }
    ids = {"gid": os.getgid(), "groups": os.getgroups()}
    return answer | ids | {"volumes": volumes, "in_layer": in_layer, "changes": layered, "seeded": seeded}


def can_change_layer() -> bool:
    """Whether the session's user could change anything outside the mounts."""
    _drop_capabilities()
    mounts, pending, uid = disk_usage.mount_points(), ["/"], os.getuid()
    while pending:
        status = os.lstat(path := pending.pop())
        is_directory = stat.S_ISDIR(status.st_mode)
        if status.st_uid == uid:
            return True
        if (is_directory or stat.S_ISREG(status.st_mode)) and os.access(path, os.W_OK):
            return True
        if is_directory and os.access(path, os.X_OK):
            if not os.access(path, os.R_OK):
                return True  # What can't be listed can't be ruled out.
            pending += {os.path.join(path, name) for name in os.listdir(path)} - mounts
    return False


def seed(sources: list[str], changes: dict[str, list[int]]) -> int:
    """Copy each directory to the entry's volume of that number, as root. Returns the size of them all."""
    mounts = disk_usage.mount_points()
    progress = Progress(lambda: measure(sources))
    for number, source in enumerate(map(os.path.realpath, sources)):
        os.makedirs(target := f"{FILES_DIR}/{number}", exist_ok=True)
        inner = [
            mount.removeprefix(source) for mount in mounts if is_under(mount, source) and mount != source
        ]
        if os.path.isdir(source):
            TreeCopy(progress, inner).run(source, target)
        for path, (uid, gid, mode) in changes.items():
            if is_under(path, source):
                os.makedirs(made := target + path.removeprefix(source), exist_ok=True)
                os.chown(made, uid, gid)
                os.chmod(made, mode)
    return measure([FILES_DIR])


def measure(sources: list[str]) -> int:
    return disk_usage.used_bytes(sources, disk_usage.mount_points(), max_depth=MAX_DEPTH)


def _drop_capabilities() -> None:
    """Drop those that were meant for root. Podman passes them on to any user."""
    header, none = (ctypes.c_uint32 * 2)(_CAPABILITY_VERSION, 0), (ctypes.c_uint32 * 6)()
    if os.getuid() and ctypes.CDLL(None, use_errno=True).capset(header, none):
        raise OSError(number := ctypes.get_errno(), os.strerror(number))


def _ownership(path: str) -> tuple[int, int, int]:
    status = os.stat(path)
    return status.st_uid, status.st_gid, stat.S_IMODE(status.st_mode)


def _outermost_made(path: str, changes: dict[str, object]) -> str:
    """Go up through the directories that are made for the user, since it can write in those too."""
    while (parent := os.path.dirname(path)) in changes and not os.path.exists(parent):
        if is_system(parent) or parent == layout.TOOLBAY_DIR:
            break
        path = parent
    return path


def _may_move(path: str) -> bool:
    return path in _SYSTEM_BUT_WRITTEN or not is_system(path)


def _is_small(path: str) -> bool:
    try:
        found = list(
            itertools.islice(disk_usage.walk(path, disk_usage.mount_points(), 256), MAX_SEED_ENTRIES + 1)
        )
    except disk_usage.TooDeep:
        return False
    return len(found) <= MAX_SEED_ENTRIES and sum(status.st_size for status in found) <= MAX_SEED_BYTES
