"""One tenant's slowest small call while another makes a large request, with the service's memory capped.

`BENCH_LOADS="write stdin"` runs only some of the loads.
"""

import os
import resource
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from bench.loads import Tenant, Work, loads
from bench.measuring import GIB, heading, row, status_mib, time_ms
from bench.plain import PlainClient
from tests.support.server import Server

_MEMORY_CAP_BYTES = GIB
_PAUSE_S = 0.005
_QUIET_S = 5


def run(server: Server) -> None:
    server.stop()
    server.command = (sys.executable, str(Path(__file__).with_name("heartbeat.py").resolve()))
    # Or the folder's modules would hide others of the same name.
    server.env = {"PYTHONSAFEPATH": "1"}
    server.start()
    holds, neighbour = server.directory / "holds", PlainClient(server)
    session = neighbour.create()
    neighbour.tool(session, "write", path="small.txt", content="small\n" * 100)
    neighbour.request("POST", "/v1/tenants", {"name": "large", "quota": {"requests_per_s": None}})
    key = neighbour.request("POST", "/v1/keys", {"tenant": "large", "role": "owner"})["key"]

    def restart() -> None:
        """A process keeps memory that it has freed, so each load gets a new one."""
        neighbour.connection.close()
        server.stop()
        server.start()
        # It bounds the heap and all other private memory, and unlike a cgroup it needs no privilege.
        resource.prlimit(server.process.pid, resource.RLIMIT_DATA, (_MEMORY_CAP_BYTES, _MEMORY_CAP_BYTES))
        neighbour.tool(session, "read", path="small.txt")

    def slowest_ms(done: threading.Event) -> float:
        times_ms: list[float] = []
        while not (done.wait(_PAUSE_S) and times_ms):
            times_ms.append(time_ms(lambda: neighbour.tool(session, "read", path="small.txt")))
        return max(times_ms)

    def measure(work: Work) -> tuple[str, str, str]:
        process = Path(f"/proc/{server.process.pid}")
        (process / "clear_refs").write_text("5")  # Resets the peak.
        holds.write_text("")
        done = threading.Event()
        with ThreadPoolExecutor(1) as thread:
            slowest = thread.submit(slowest_ms, done)
            try:
                work()
            finally:
                done.set()
        held_ms = max(map(float, holds.read_text().split()), default=2)
        peak_mib = status_mib((process / "status").read_text(), "VmHWM")
        return f"{slowest.result():.0f} ms", f"{held_ms:.0f} ms", f"{peak_mib:.0f} MiB"

    chosen = os.environ.get("BENCH_LOADS", "").split()
    columns = ("Slowest call", "Longest turn", "Peak memory")
    heading("Load", *columns, *(f"{name}, at a tenth" for name in columns))
    restart()
    row("None", *measure(lambda: time.sleep(_QUIET_S)), "", "", "")
    for name, description, prepare in loads():
        if chosen and name not in chosen:
            continue
        restart()
        cells: list[str] = []
        for share in (0.1, 1):
            tenant = Tenant(server, key, share)
            tenant.open()
            cells[:0] = measure(prepare(tenant))
            tenant.close()
        row(f"{description} (`{name}`)", *cells)
