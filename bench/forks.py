"""Forks, a search and cold starts, in turns with the first release on the same engine.

`BENCH_ROWS="fork grep"` runs only some of the rows. For another engine, see `python -m tests.engines --help`.
"""

import os
import statistics
import time
from collections.abc import Callable

from bench.bulk import FILES, MAKE_FILES
from bench.measuring import heading, in_turn, row, time_ms
from bench.release import released_server
from tests.support.box import Box
from tests.support.images import derived_image
from tests.support.parts import engine, eventually
from tests.support.server import Server

_POOL_SIZE = 2
_FORK_FILES = 2000
_SETTLE_S = 1

Round = Callable[[], float]


def run(server: Server) -> None:
    large = derived_image(["RUN head -c 300000000 /dev/urandom | split -a 4 -b 50000"])
    rows: dict[str, tuple[str, int, Callable[[Server], Round]]] = {
        "fork": ("Fork of 100 MB in 2,000 files", 5, lambda it: _fork(it, 100)),
        "fork-1g": ("The same with 1 GB", 3, lambda it: _fork(it, 1000)),
        "fork-root": ("100 MB as root, with no pooled sandbox", 3, lambda it: _fork(it, 100, user="root")),
        "grep": (f"`grep` over {FILES:,} files", 9, _grep),
        # A label keeps an image from being the pool's.
        "cold": ("Cold start, default image", 40, lambda it: _cold(it, derived_image(["LABEL cold=yes"]))),
        "cold-large": ("Cold start, 300 MB in the image's workspace", 20, lambda it: _cold(it, large)),
    }
    info = engine().api.info()
    print(f"Docker {info['ServerVersion']}, {info['Driver']}. Medians, to the first result.\n")
    heading("Measure", "Rounds", "Now", "First release", "Times faster")
    server.stop()
    server.settings["pool_size"] = _POOL_SIZE
    server.start()
    with released_server(pool_size=_POOL_SIZE) as released:
        servers = (server, released)
        for name in os.environ.get("BENCH_ROWS", "").split() or rows:
            title, count, prepare = rows[name]
            rounds, times_ms = [prepare(each) for each in servers], ([], [])
            # The first round has each probe an image, which is done once.
            for turn in range(count + 1):
                for one, times in in_turn(zip(rounds, times_ms, strict=True), turn):
                    eventually(lambda: all(each.pooled() == _POOL_SIZE for each in servers), 120)
                    os.sync()
                    time.sleep(_SETTLE_S if name.startswith("fork") else 0)
                    times.append(one())
            now_ms, then_ms = (statistics.median(times[1:]) for times in times_ms)
            row(title, count, f"{now_ms:,.0f} ms", f"{then_ms:,.0f} ms", f"{then_ms / now_ms:.2f}")
            for each in servers:
                for session in each.http.get("/v1/sessions").json()["items"]:
                    each.http.delete(f"/v1/sessions/{session['id']}").raise_for_status()


def _to_first_result(server: Server, url: str, body: dict[str, str], command: str, expected: str) -> float:
    made: list[Box] = []

    def start() -> None:
        made.append(Box(server.http, server.http.post(url, json=body).raise_for_status().json()))
        assert made[0].sh(command) == expected

    took_ms = time_ms(start)
    made[0].delete()
    return took_ms


def _fork(server: Server, megabytes: int, **body: str) -> Round:
    box, size = server.session(**body), megabytes * 10**6
    box.sh(f"head -c {size} /dev/urandom | split -a 4 -b {size // _FORK_FILES}")

    def one() -> float:
        # The engine would reuse a layer that it has already.
        box.sh("head -c 16 /dev/urandom > xaaaa")
        return _to_first_result(server, f"{box.url}/fork", {}, "ls | wc -l", f"{_FORK_FILES}\n")

    return one


def _grep(server: Server) -> Round:
    box = server.session()
    box.ok("bash", command=MAKE_FILES, timeout_ms=600_000)

    def search() -> None:
        assert box.ok("grep", pattern="needle", path="tree").data["total"] == FILES // 400

    return lambda: time_ms(search)


def _cold(server: Server, image: str) -> Round:
    return lambda: _to_first_result(server, "/v1/sessions", {"image": image}, "echo hi", "hi\n")
