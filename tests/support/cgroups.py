"""A cgroup of a test cluster's or test engine's own, in every hierarchy."""

import contextlib
import os
import time
from pathlib import Path

_EMPTYING_S = 30


def hierarchies():
    mounts = [line.split() for line in Path("/proc/mounts").read_text().splitlines()]
    return {Path(fields[1]) for fields in mounts if fields[2] in ("cgroup", "cgroup2")}


@contextlib.contextmanager
def own_cgroup(name):
    try:
        for root in hierarchies():
            (root / name).mkdir(exist_ok=True)
            # On cgroup v1, a new cpuset takes no process until it has CPUs and memory.
            for file in ("cpuset.cpus", "cpuset.mems"):
                if (root / file).exists():
                    (root / name / file).write_text((root / file).read_text())
        yield
    finally:
        _remove(name)


def _remove(name):
    """The last processes may still be dying."""
    deadline = time.monotonic() + _EMPTYING_S
    while left := [root / name for root in hierarchies() if (root / name).exists()]:
        for top in left:
            for directory, _, _ in os.walk(top, topdown=False):
                with contextlib.suppress(OSError):
                    os.rmdir(directory)
        assert time.monotonic() < deadline, f"these cgroups are still in use: {left}"
        time.sleep(0.1)
