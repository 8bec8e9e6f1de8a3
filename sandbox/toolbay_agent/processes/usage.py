"""The CPU time, memory and processes that the sandbox uses, the agent included."""

import contextlib
import os
import re
from typing import NamedTuple

from toolbay_agent.processes.cgroup import ROOT
from toolbay_agent.processes.descendants import stat_fields

# Places in /proc/PID/stat, counted from the state.
_OWN_AND_REAPED_TICKS = slice(11, 15)
_THREADS = 17
_RESIDENT_PAGES = 21


class Usage(NamedTuple):
    cpu_ms: int
    memory_bytes: int
    pids: int


def of_cgroup(root: str = ROOT) -> Usage | None:
    """Read usage from cgroup v2 or v1, or None if incomplete. Inactive cached files are not counted."""

    def number(name: str, key: str = "") -> int:
        with open(os.path.join(root, name)) as file:
            found = re.search(rf"(?m)^{key} ?(\d+)$", file.read())
        if not found:
            raise LookupError(key)
        return int(found[1])

    with contextlib.suppress(OSError, LookupError):
        memory = number("memory.current") - number("memory.stat", "inactive_file")
        return Usage(number("cpu.stat", "usage_usec") // 1000, max(memory, 0), number("pids.current"))
    with contextlib.suppress(OSError, LookupError):
        memory = number("memory/memory.usage_in_bytes") - number("memory/memory.stat", "total_inactive_file")
        return Usage(number("cpuacct/cpuacct.usage") // 10**6, max(memory, 0), number("pids/pids.current"))
    return None


def of_processes() -> Usage:
    """Sum usage over /proc, in which shared memory counts once for each process."""
    ticks = pages = threads = 0
    for name in os.listdir("/proc"):
        if name.isdigit() and (fields := stat_fields(name)):
            ticks += sum(map(int, fields[_OWN_AND_REAPED_TICKS]))
            pages += int(fields[_RESIDENT_PAGES])
            threads += int(fields[_THREADS])
    return Usage(ticks * 1000 // os.sysconf("SC_CLK_TCK"), pages * os.sysconf("SC_PAGE_SIZE"), threads)
