"""Calls a second and the service's processor time for a call, in turns with the first release."""

from bench.calls import MIX, Callers, delete_sessions, open_sessions
from bench.measuring import heading, in_turn, rounds, row
from bench.release import released_server
from tests.support.server import Server

_CALLERS = 32
_ROUNDS = 8
_TURN_S = 2
_LONE_TURN_S = 0.4


def run(server: Server) -> None:
    with released_server() as released:
        sessions = {each: open_sessions(each, _CALLERS) for each in (server, released)}
        heading(
            "Callers", "Calls", "Calls a second", "First release", "Ratio", "Service's CPU for a call",
            "First release", "Ratio",
        )  # fmt: skip
        _compare([Callers(each, [[one] for one in own]) for each, own in sessions.items()], _TURN_S)
        for tool in MIX:
            _compare([Callers(each, [own[:1]], (tool,)) for each, own in sessions.items()], _LONE_TURN_S)
        for each, own in sessions.items():
            delete_sessions(each, own)


def _compare(sides: list[Callers], turn_s: float) -> None:
    for round_ in rounds(_ROUNDS):
        for side in in_turn(sides, round_):
            side.run(turn_s)
    now, then = sides
    row(
        len(now.shares),
        ", ".join(f"`{tool}`" for tool in now.tools),
        *(f"{side.calls_per_s:.0f}" for side in sides),
        f"{now.calls_per_s / then.calls_per_s:.2f}",
        *(f"{side.service_ms_per_call:.2f} ms" for side in sides),
        f"{now.service_ms_per_call / then.service_ms_per_call:.2f}",
    )
