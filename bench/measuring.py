"""Clocks, turns, readings of processes, and tables."""

import os
import re
import statistics
import time
from collections.abc import Callable, Iterable
from typing import TypeVar

T = TypeVar("T")

MIB = 1024 * 1024
GIB = 1024 * MIB

SHORT_RUN_ROUNDS = int(os.environ.get("BENCH_ROUNDS", "0"))
"""The rounds of a run that only checks that a benchmark works. Zero in a full run."""


def rounds(usual: int) -> range:
    return range(SHORT_RUN_ROUNDS or usual)


def in_turn(contestants: Iterable[T], round_: int) -> list[T]:
    """Reverse every other round, so that nobody always goes first or follows the same contestant."""
    return list(contestants)[:: -1 if round_ % 2 else 1]


def time_ms(work: Callable[[], object]) -> float:
    started = time.perf_counter()
    work()
    return (time.perf_counter() - started) * 1000


def cpu_ns(pid: int) -> int:
    """The processor time of a process, with that of its threads which have ended."""
    # The id that clock_getcpuclockid(3) gives, which Python does not offer.
    return time.clock_gettime_ns(~pid << 3 | 2)


def median_and_p95(times_ms: list[float], digits: int = 1) -> tuple[str, str]:
    p95 = sorted(times_ms)[int(0.95 * (len(times_ms) - 1))]
    return f"{statistics.median(times_ms):.{digits}f} ms", f"{p95:.{digits}f} ms"


def status_mib(status: str, name: str) -> float:
    """One figure from the text of a /proc/PID/status."""
    found = re.search(rf"^{name}:\s+(\d+) kB", status, re.MULTILINE)
    assert found, f"no {name} in {status}"
    return int(found[1]) / 1024


def heading(*cells: str) -> None:
    row(*cells)
    row(*["---"] * len(cells))


def row(*cells: object) -> None:
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)
