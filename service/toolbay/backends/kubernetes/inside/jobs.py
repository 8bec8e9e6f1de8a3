"""Short jobs that the back end runs in a pod. Each returns JSON data."""

import contextlib
import os
import resource
import shutil
from collections.abc import Collection
from typing import Any

from toolbay._version import __version__
from toolbay.backends.docker.inside.copy_tree import MAX_DEPTH, TreeCopy, sync_tree
from toolbay.backends.docker.inside.plan_directories import make_plan
from toolbay.backends.inside.live_copy import copy_with_progress
from toolbay.backends.kubernetes.inside import paths
from toolbay_agent import layout
from toolbay_agent.disk_usage import TooDeep, used_bytes

_SEEDED = f"{paths.VOLUME_DIR}/seeded"
_NOT_THE_IMAGES = ["/dev", "/proc", "/sys", layout.KIT_DIR]
_OVER_ANY_LIMIT_BYTES = 2**50
_MAX_ACCOUNTS_BYTES = 16 * 1024 * 1024


def copy_kit() -> None:
    for entry in os.scandir(layout.KIT_DIR):
        target = f"{paths.KIT_COPY_DIR}/{entry.name}"
        if entry.is_dir():
            shutil.copytree(entry, target, copy_function=shutil.copy, dirs_exist_ok=True)
        else:
            shutil.copy(entry, target)


def weigh_image() -> dict[str, object]:
    return {"size_bytes": _used_bytes(["/"], _NOT_THE_IMAGES), "kit_version": __version__}


def find_ids(user: str, group: str) -> list[int | None]:
    """Look up the uid and the gid. Each is None for a name that the image does not know."""
    account = _entry("/etc/passwd", user)
    uid = _number(user, account[2])
    return [uid, _number(group, _entry("/etc/group", group)[2]) if group else _number(account[3], "0")]


def plan(workspace: str) -> dict[str, Any]:
    """Plan directories, as the session's user. `kept` is those that go on the volume, none inside another."""
    answer: dict[str, Any] = make_plan(workspace, layout.TOOLBAY_DIR, layout.KIT_DIR, layout.STATE_DIR)
    if "refusal" in answer:
        return answer
    writable = set(answer.pop("writable"))
    if "/" in writable:
        return {"refusal": "a volume can't be mounted on /"}
    kept = sorted(path for path in writable if not any(path.startswith(f"{other}/") for other in writable))
    return answer | {"kept": kept, "seed_bytes": _used_bytes(kept)}


def seed(kept: list[str], changes: dict[str, list[int]]) -> None:
    """Fill the volume from the image, once. The mark is out of the sandbox's sight."""
    # A volume that can't be read just now must not pass for a new one, which is emptied below.
    with contextlib.suppress(FileNotFoundError):
        os.stat(_SEEDED)
        return
    for number, source in enumerate(kept):
        target = f"{paths.VOLUME_DIR}/{number}"
        shutil.rmtree(target, ignore_errors=True)
        if os.path.isdir(source):
            os.mkdir(target)
            TreeCopy().run(source, target)
        for path, (uid, gid, mode) in changes.items():
            if f"{path}/".startswith(f"{source}/"):
                os.makedirs(made := target + path.removeprefix(source), exist_ok=True)
                os.chown(made, uid, gid)
                os.chmod(made, mode)
    with open(f"{_SEEDED}.new", "w") as mark:
        mark.write(str(_used_bytes([paths.VOLUME_DIR])))
    # The mark must not reach the disk before the files do.
    sync_tree(paths.VOLUME_DIR)
    os.rename(f"{_SEEDED}.new", _SEEDED)
    # Nor may the session's work reach it before the mark does.
    os.fsync(os.open(paths.VOLUME_DIR, os.O_RDONLY))


def copy_volume() -> int:
    """Make the volume a copy of the original, with its mark, and measure it."""
    copy_with_progress(paths.ORIGINAL_DIR, paths.VOLUME_DIR, skipped=["/lost+found"])
    sync_tree(paths.VOLUME_DIR)
    return weigh_volume()


def weigh_volume() -> int:
    """Measure the volume, beyond what it was seeded with. A tree too deep to walk could hide any size."""
    with contextlib.suppress(FileNotFoundError), open(_SEEDED) as mark:
        try:
            return max(_used_bytes([paths.VOLUME_DIR]) - int(mark.read()), 0)
        except TooDeep:
            return _OVER_ANY_LIMIT_BYTES
    return 0


def _entry(path: str, key: str) -> list[str]:
    """Find an entry of passwd or group. Not through libc, which would load the image's own libraries."""
    with contextlib.suppress(OSError), open(path, errors="replace") as file:
        for line in file.read(_MAX_ACCOUNTS_BYTES).splitlines():
            fields = [*line.strip().split(":"), "", "", ""]
            if key == fields[2 if key.isdecimal() else 0]:
                return fields
    return [""] * 4


def _number(*texts: str) -> int | None:
    return next((int(text) for text in texts if text.isdecimal()), None)


def _used_bytes(tops: list[str], skipped: Collection[str] = ()) -> int:
    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    return used_bytes(tops, skipped, max_depth=MAX_DEPTH)
