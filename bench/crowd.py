"""Many live sessions that are over 15 minutes old, beside one.

Two things happen to a session at that age. It is stopped if idle, which a longer timeout prevents here. And
it falls due for the disk watchdog's rescan, which a shorter interval brings forward. The watchdog's share of
the time, and not that interval, sets the pace at which it then works through the crowd.

A second server with one session takes turns with the crowded one, so the host's drift cancels out. So does
what idle sandboxes cost the host. That shows against the same server before and after the crowd.

`BENCH_SESSIONS` sets the size of the crowd: by default 1,000, or as many as the host's memory has room for.
"""

import os
import statistics
import time
from pathlib import Path

from bench.calls import Callers, delete_sessions, open_sessions
from bench.measuring import heading, in_turn, median_and_p95, rounds, row, status_mib
from tests.support.server import Server

_HOST_MIB_PER_SESSION = 20
_ROOM = int(status_mib(Path("/proc/meminfo").read_text(), "MemAvailable") / _HOST_MIB_PER_SESSION)
_SESSIONS = int(os.environ.get("BENCH_SESSIONS", min(1000, _ROOM)))
_CALLERS = 64
_ROUNDS = 10
_TURN_S = 1.5
_RESCAN_INTERVAL_S = 10
_IDLE_TIMEOUT_S = 24 * 3600


def run(lone: Server) -> None:
    (directory := lone.directory / "crowded").mkdir()
    settings = {
        "capacity": {"sessions": _SESSIONS},
        "lifetimes": {"idle_timeout_s": _IDLE_TIMEOUT_S},
        "disk": {"rescan_interval_s": _RESCAN_INTERVAL_S},
    }
    heading("Live sessions", "The host", "Callers", "Calls a second", "Median", "p95", "Service's memory")
    single = open_sessions(lone, 1)
    lone.http.patch(single[0], json={"idle_timeout_s": _IDLE_TIMEOUT_S}).raise_for_status()
    before, beside, after = (Callers(lone, [single]) for _ in range(3))
    with Server(directory, "docker", **settings) as crowded:
        _measure("Empty, before", {1: before})
        sessions = open_sessions(crowded, _SESSIONS)
        time.sleep(_RESCAN_INTERVAL_S)
        among = Callers(crowded, [sessions[:1]])
        _measure("Crowded", {1: beside, _SESSIONS: among})
        shares = [sessions[first::_CALLERS] for first in range(min(_CALLERS, _SESSIONS))]
        _measure("Crowded", {_SESSIONS: Callers(crowded, shares)})
        assert sum(each["State"] == "running" for each in crowded.containers()) >= _SESSIONS
        delete_sessions(crowded, sessions)
    _measure("Empty, after", {1: after})
    on_empty_host = statistics.mean([before.calls_per_s, after.calls_per_s])
    print()
    heading(f"One caller's rate among {_SESSIONS:,} sessions, over that with one", "Ratio")
    row("On the same crowded host, in turns", f"{among.calls_per_s / beside.calls_per_s:.2f}")
    row("On the empty host, before and after", f"{among.calls_per_s / on_empty_host:.2f}")


def _measure(host: str, by_live_sessions: dict[int, Callers]) -> None:
    for round_ in rounds(_ROUNDS):
        for callers in in_turn(by_live_sessions.values(), round_):
            callers.run(_TURN_S)
    for live, callers in by_live_sessions.items():
        memory = status_mib(Path(f"/proc/{callers.server.process.pid}/status").read_text(), "VmRSS")
        rate = f"{callers.calls_per_s:.0f}"
        row(live, host, len(callers.shares), rate, *median_and_p95(callers.times_ms), f"{memory:.0f} MiB")
