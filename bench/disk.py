"""How far a session gets past `disk_mb`, and what the disk watchdog costs."""

import os
import statistics
import tempfile
import time
from pathlib import Path

from bench.measuring import MIB, heading, row
from tests.support.parts import engine
from tests.support.server import Server
from toolbay.sessions.disk import BURST_S

_LIMIT_MB = 64
_WRITTEN_MB = 480
_WRITERS = {
    "One fast writer, files of 32 MiB": f"for i in {{1..{_WRITTEN_MB // 32}}}; do "
    "dd if=/dev/zero of=$i bs=1M count=32 || exit; done",
    "Files of 4 KiB": f"head -c {_WRITTEN_MB}M /dev/zero | split -a 5 -b 4096",
}
_FILES = 2000
_ENGINE_PROGRAMS = ("dockerd", "containerd", "podman", "conmon", "fuse-overlayfs")
_TARGET_PERCENT = 2


def run(server: Server, *, rounds: int = 5, sessions: int = 40, window_s: float = 120) -> None:
    heading(f"Past `disk_mb: {_LIMIT_MB}`", f"Median of {rounds}", "Worst")
    for name, command in _WRITERS.items():
        excess_mib = [_overshoot_mib(server, command) for _ in range(rounds)]
        row(name, f"{statistics.median(excess_mib):.0f} MiB", f"{max(excess_mib):.0f} MiB")
    print()
    _watchdog(server.backend, sessions, window_s)


def _overshoot_mib(server: Server, command: str) -> float:
    box = server.session(limits={"disk_mb": _LIMIT_MB})
    try:
        result = box.call("bash", command=command, timeout_ms=600_000)
        assert result.code == "no_space", result.output
        return int(box.sh("du -sk .").split()[0]) * 1024 / MIB - _LIMIT_MB
    finally:
        box.delete()


def _watchdog(backend: str, sessions: int, window_s: float) -> None:
    """Compare the same sessions under a watchdog that sleeps, and one to which every rescan is due."""
    heading(
        f"CPU, {sessions} active sessions", "Service", "Engine", "Helper", "Sandboxes", "Sessions measured"
    )
    with tempfile.TemporaryDirectory() as directory, Server(directory, backend) as server:
        boxes = [server.session() for _ in range(sessions)]
        for box in boxes:
            box.sh(f"head -c {_FILES * 100} /dev/zero | split -a 4 -b 100; sleep 86400 >/dev/null 2>&1 &")
        # The first measurement probes the image, which is done once and would use up the window's budget.
        boxes[0].request("GET", "/resources").raise_for_status()
        totals = []
        for name, settings in {"Off": {"interval_s": 3600}, "Rescans due": {"rescan_interval_s": 1}}.items():
            server.stop()
            server.settings["disk"] = settings
            server.start()
            for box in boxes:
                box.sh(":")
            time.sleep(min(window_s, BURST_S))
            before = _cpu_s(server)
            time.sleep(window_s)
            percents = [100 * (new - old) / window_s for old, new in zip(before, _cpu_s(server), strict=True)]
            reports = (box.request("GET", "/resources", params={"measure_disk": False}) for box in boxes)
            measured = sum(report.json()["disk_bytes"] is not None for report in reports)
            row(name, *(f"{percent:.2f}%" for percent in percents), measured)
            totals.append(sum(percents))
    share = totals[1] - totals[0]
    print(f"\nThe watchdog takes {share:.2f}% of a core. The target is at most {_TARGET_PERCENT}%.")


def _cpu_s(server: Server) -> tuple[float, float, float, float]:
    """Read the CPU time of the service, a local engine's processes, the store's helper and the sandboxes."""
    processes = dict(filter(None, map(_name_and_cpu_s, Path("/proc").glob("[0-9]*/stat"))))
    engine_s = sum(cpu_s for (_, name), cpu_s in processes.items() if name.startswith(_ENGINE_PROGRAMS))
    service_s = sum(cpu_s for (pid, _), cpu_s in processes.items() if pid == server.process.pid)
    helper_s, sandboxes_s = (
        _containers_cpu_s(f"toolbay.{key}={server.instance}") for key in ("store", "instance")
    )
    return service_s, engine_s, helper_s, sandboxes_s


def _containers_cpu_s(label: str) -> float:
    api = engine().api
    stats = (
        api.stats(each["Id"], stream=False, one_shot=True)
        for each in api.containers(filters={"label": label})
    )
    return sum(each["cpu_stats"]["cpu_usage"]["total_usage"] for each in stats) / 1e9


def _name_and_cpu_s(path: Path) -> tuple[tuple[int, str], float] | None:
    """Parse a /proc/PID/stat. The time includes that of the children which have ended."""
    try:
        head, _, tail = path.read_text().rpartition(") ")
    except OSError:
        return None
    pid, _, name = head.partition(" (")
    return (int(pid), name), sum(map(int, tail.split()[11:15])) / os.sysconf("SC_CLK_TCK")
