"""Where a call's time goes: the processor time of each process on its way, with calls back to back."""

import collections
import contextlib
import os
import statistics
from pathlib import Path

from bench.calls import MIX
from bench.measuring import cpu_ns, heading, row, time_ms
from bench.plain import PlainClient
from tests.support.parts import engine
from tests.support.server import Server

_ROUNDS = 500
_PARTS = ("Caller", "Service", "Engine", "Agent", "Storage driver")
_BY_NAME = {"dockerd": "Engine", "containerd-shim": "Engine", "fuse-overlayfs": "Storage driver"}


def run(server: Server) -> None:
    client = PlainClient(server)
    session = client.create()
    [container] = server.containers()
    agent = engine().api.inspect_container(container["Id"])["State"]["Pid"]
    by_pid = {os.getpid(): "Caller", server.process.pid: "Service", agent: "Agent"}
    heading("Call", "Median", *_PARTS)
    for tool, arguments in MIX.items():
        client.tool(session, tool, **arguments)
        before = _used_ns(by_pid)
        times = [time_ms(lambda: client.tool(session, tool, **arguments)) for _ in range(_ROUNDS)]  # noqa: B023
        used = _used_ns(by_pid) - before
        figures = (statistics.median(times), *(used[part] / _ROUNDS / 1e6 for part in _PARTS))
        row(f"`{tool}`", *(f"{figure:.2f} ms" for figure in figures))


def _used_ns(by_pid: dict[int, str]) -> collections.Counter[str]:
    used: collections.Counter[str] = collections.Counter()
    for process in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError):
            if part := by_pid.get(int(process.name)) or _BY_NAME.get((process / "comm").read_text().strip()):
                used[part] += cpu_ns(int(process.name))
    return used
