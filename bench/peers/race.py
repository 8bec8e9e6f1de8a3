"""The same work for every contestant, in turns, so that a slow moment of the machine slows them all.

Only a full run on the machine's own engine draws the chart. On a current Docker, after such a run:
`python -m tests.engines --engine overlay2 --run python -m bench peers`.
"""

import statistics
import time
from collections import defaultdict
from collections.abc import Callable
from functools import partial
from pathlib import Path

from bench.measuring import MIB, SHORT_RUN_ROUNDS, heading, in_turn, median_and_p95, rounds, row, time_ms
from bench.peers import chart, recording
from bench.peers.contestants import Contestant, DockerSdk, LlmSandbox, SweRex, ToolbayClient, ToolbayHttp
from bench.peers.stage import IS_PRIVATE_ENGINE, Stage, open_stage
from bench.plain import PlainClient
from bench.release import released_server
from tests.support.box import PRINT_CONTAINER_ID
from tests.support.images import default_image
from tests.support.parts import eventually
from tests.support.server import API_KEY, Server
from toolbay import Toolbay

CHART = Path(__file__).parents[2] / "docs" / "peers.svg"

_ROUNDS = 16
_START_ROUNDS = 12
_CALLS_PER_TURN, _SLOW_CALLS_PER_TURN = 10, 1
_PATH = "/workspace/file.txt"
_TEXT = ("x" * 63 + "\n") * 63
_POOL_SIZE = 2
_SETTLE_S = 0.2
_OURS, _PLAIN, _RELEASED = "Toolbay", "Toolbay, plain HTTP", "First release, plain HTTP"
_REX, _DOCKER, _LLM_SANDBOX = "SWE-ReX", "docker SDK", "llm-sandbox"
_START = "New sandbox to first result"

Times = dict[str, list[float]]
Makers = dict[str, Callable[[], Contestant]]


def run(cold: Server) -> None:
    (directory := cold.directory / "warm").mkdir()
    with (
        open_stage(default_image()) as stage,
        Server(directory, "docker", pool_size=_POOL_SIZE) as warm,
        released_server(pool_size=_POOL_SIZE) as released,
        Toolbay(warm.url, API_KEY) as bay,
        Toolbay(cold.url, API_KEY) as cold_bay,
    ):

        def settle() -> None:
            eventually(lambda: warm.pooled() == released.pooled() == _POOL_SIZE, patience_s=120)
            time.sleep(_SETTLE_S)

        _print_engine(stage)
        makers: Makers = {
            _OURS: partial(ToolbayClient, bay),
            _PLAIN: partial(ToolbayHttp, PlainClient(warm)),
            _RELEASED: partial(ToolbayHttp, PlainClient(released)),
            _REX: partial(SweRex, stage),
            _DOCKER: partial(DockerSdk, stage),
            _LLM_SANDBOX: partial(LlmSandbox, stage),
        }
        variants: Makers = {
            "Toolbay, other limits": partial(
                ToolbayClient, bay, limits={"memory_mb": 1024, "cpus": 1, "pids": 256}
            ),
            "Toolbay, no pool": partial(ToolbayClient, cold_bay),
        }
        contestants = {name: make() for name, make in makers.items()}
        settle()
        calls = _race_calls(contestants)
        _print_calls(calls)
        replays = _race_recording(contestants)
        _print_replays(replays)
        for contestant in contestants.values():
            contestant.close()
        # Like the others, this server has then started a sandbox before one is timed.
        ToolbayClient(cold_bay).close()
        starts, memory = _race_starts(makers | variants, stage, settle)
        _print_starts(starts, memory)
    if not (SHORT_RUN_ROUNDS or IS_PRIVATE_ENGINE):
        _draw(calls | {_START: starts}, replays)


def _race_calls(contestants: dict[str, Contestant]) -> dict[str, Times]:
    times: dict[str, Times] = defaultdict(lambda: defaultdict(list))
    for round_ in rounds(_ROUNDS):
        for name, contestant in in_turn(contestants.items(), round_):
            count = _SLOW_CALLS_PER_TURN if contestant.is_slow else _CALLS_PER_TURN
            for number in range(count):
                for work, perform in _works(contestant, f"{round_} {number}").items():
                    times[work][name].append(time_ms(perform))
            # This one follows a read, so it is not counted.
            _echo(contestant)
            times["echo hi, back to back"][name] += [
                time_ms(partial(_echo, contestant)) for _ in range(count)
            ]
    return times


def _works(contestant: Contestant, mark: str) -> dict[str, Callable[[], object]]:
    def read() -> None:
        assert f"new {mark}" in contestant.call("read", path=_PATH)

    return {
        "echo hi": partial(_echo, contestant),
        "Write 4 KB": partial(contestant.call, "write", path=_PATH, content=f"{_TEXT}old {mark}\n"),
        "Edit 4 KB": partial(contestant.call, "edit", path=_PATH, old_string="old", new_string="new"),
        "Read 4 KB": read,
    }


def _echo(contestant: Contestant) -> None:
    assert contestant.call("bash", command="echo hi").strip() == "hi"


def _race_recording(contestants: dict[str, Contestant]) -> dict[str, Times]:
    """Return the times of each contestant, by tool. A short run stops early."""
    for contestant in contestants.values():
        contestant.call("bash", command=f"rm {_PATH}")
        recording.plant_project(contestant)
    calls = recording.load()
    turns = [calls[first : first + _CALLS_PER_TURN] for first in range(0, len(calls), _CALLS_PER_TURN)]
    times: dict[str, Times] = defaultdict(lambda: defaultdict(list))
    for round_, turn in enumerate(turns[: SHORT_RUN_ROUNDS or None]):
        for name, contestant in in_turn(contestants.items(), round_):
            for call in turn:
                times[name][call.tool].append(recording.replay_ms(contestant, call))
    return times


def _race_starts(makers: Makers, stage: Stage, settle: Callable[[], None]) -> tuple[Times, Times]:
    """Those that no headline figure rests on start in every third round, and only then is memory read."""
    times: Times = {name: [] for name in makers}
    memory: Times = defaultdict(list)
    for round_ in rounds(_START_ROUNDS):
        is_full = round_ % 3 == 0
        for name in in_turn(makers if is_full else (_OURS, _RELEASED, _DOCKER), round_):
            settle()
            began = time.perf_counter()
            contestant = makers[name]()
            _echo(contestant)
            times[name].append((time.perf_counter() - began) * 1000)
            if is_full:
                memory[name].append(_idle_mib(contestant, stage))
            contestant.close()
    return times, memory


def _idle_mib(contestant: Contestant, stage: Stage) -> float:
    container = contestant.call("bash", command=PRINT_CONTAINER_ID).strip()
    time.sleep(_SETTLE_S)
    return float(
        stage.client.api.stats(container, stream=False, one_shot=True)["memory_stats"]["usage"] / MIB
    )


def _print_engine(stage: Stage) -> None:
    info = stage.client.info()
    print(f"Docker {info['ServerVersion']}, {info['Driver']}. Toolbay is called through its Python client.")
    if stage.network is None:
        print("With no bridge, SWE-ReX listens on the engine's loopback. That spares it Docker's proxy.")
    print()


def _print_calls(calls: dict[str, Times]) -> None:
    heading("Median (p95)", *calls)
    for name in calls["echo hi"]:
        row(name, *("{} ({})".format(*median_and_p95(times[name], digits=2)) for times in calls.values()))
    print()
    heading(f"Times faster than {_REX}", *calls)
    for name in (_OURS, _PLAIN, _RELEASED):
        row(name, *(f"{_times_faster(times, name, _REX):.2f}" for times in calls.values()))
    print()


def _print_replays(replays: dict[str, Times]) -> None:
    totals_ms, counts = _totals_ms(replays), {tool: len(times) for tool, times in replays[_OURS].items()}
    tools = (f"{count} `{tool}`" for tool, count in counts.items())
    heading(_replay_title(replays), "In all", f"Times faster than {_REX}", *tools)
    for name, total_ms in totals_ms.items():
        parts = (f"{sum(replays[name][tool]):,.0f} ms" for tool in counts)
        row(name, f"{total_ms:,.0f} ms", f"{totals_ms[_REX] / total_ms:.2f}", *parts)
    print()


def _print_starts(starts: Times, memory: Times) -> None:
    heading(_START, "Starts", "Median", "p95", f"Times faster than the {_DOCKER}", "Idle cgroup memory")
    for name, times in starts.items():
        ratio, idle_mib = _times_faster(starts, name, _DOCKER), statistics.median(memory[name])
        row(name, len(times), *median_and_p95(times), f"{ratio:.2f}", f"{idle_mib:.1f} MiB")


def _draw(works: dict[str, Times], replays: dict[str, Times]) -> None:
    groups = {
        work: {name: statistics.median(each) for name, each in times.items()} for work, times in works.items()
    }
    groups[_replay_title(replays)] = _totals_ms(replays)
    shown = (_OURS, _REX, _DOCKER, _LLM_SANDBOX)
    bars = {title: {name: group[name] for name in shown} for title, group in groups.items()}
    CHART.write_text(chart.draw(bars, highlighted=_OURS))


def _times_faster(times: Times, name: str, than: str) -> float:
    return statistics.median(times[than]) / statistics.median(times[name])


def _totals_ms(replays: dict[str, Times]) -> dict[str, float]:
    return {name: sum(map(sum, times.values())) for name, times in replays.items()}


def _replay_title(replays: dict[str, Times]) -> str:
    return f"A recorded session of {sum(map(len, replays[_OURS].values()))} calls"
