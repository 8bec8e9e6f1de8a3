"""What 20 rules and 10 secrets add to a small call. Each call is judged by some rules, and denied by none."""

import os
import statistics
from collections import defaultdict
from functools import partial

from bench.calls import MIX
from bench.measuring import heading, in_turn, rounds, row, time_ms
from bench.plain import PlainClient
from tests.support.server import Server

_ROUNDS = 20
_CALLS_PER_TURN = 25
_RULES = [
    {"command": "git push *", "decision": "deny"},
    {"command": "git reset --hard *", "decision": "ask"},
    {"command": "git {status,log,diff} *", "decision": "allow"},
    {"command": "rm -rf *", "decision": "ask"},
    {"command": "rm *", "path": "/tmp/**", "decision": "allow", "priority": 1},
    {"command": "sudo *", "decision": "deny"},
    {"command": "{curl,wget} *", "decision": "ask"},
    {"command": "{npm,cargo} publish *", "decision": "deny"},
    {"path": ".env", "decision": "deny"},
    {"path": "*.{pem,key}", "decision": "deny"},
    {"path": "/workspace/secrets/**", "decision": "deny"},
    {"tools": ["read"], "path": "/workspace/customers/**", "decision": "ask"},
    {"tools": ["write", "edit"], "path": "/workspace/.github/**", "decision": "ask"},
    {"tools": ["write", "edit"], "path": "*.lock", "decision": "deny"},
    {"tools": ["delete"], "path": "/workspace/migrations/**", "decision": "deny"},
    {"tools": ["bash"], "arguments": {"command": r"(?i)\bdrop\s+(table|database)\b"}, "decision": "deny"},
    {"tools": ["write"], "arguments": {"content": r"(?m)^<{7} "}, "decision": "deny"},
    {"tools": ["edit"], "arguments": {"new_string": r"pytest\.mark\.skip"}, "decision": "ask"},
    {"tools": ["worktree"], "decision": "ask"},
    {"tools": ["terminal.*"], "decision": "deny"},
]
_SECRETS = 10


def run(server: Server) -> None:
    client = PlainClient(server)
    secrets = {f"TOKEN_{number}": os.urandom(20).hex() for number in range(_SECRETS)}
    requests = {"rules": {"policy": {"rules": _RULES}}, "secrets": {"secrets": secrets}}
    requests = {"none": {}, "both": requests["rules"] | requests["secrets"]} | requests
    times: dict[tuple[str, str], list[float]] = defaultdict(list)
    for round_ in rounds(_ROUNDS):
        # New sessions now and then, since one sandbox can be a little faster than another for good.
        if round_ % 5 == 0:
            sessions = {name: client.create(**request) for name, request in requests.items()}
        for name, session in in_turn(sessions.items(), round_):
            for tool, arguments in [*MIX.items()] * _CALLS_PER_TURN:
                times[tool, name].append(time_ms(partial(client.tool, session, tool, **arguments)))
    both = f"{len(_RULES)} rules and {_SECRETS} secrets"
    heading("Call", "None", both, "Ratio", "The rules alone", "The secrets alone")
    for tool in MIX:
        none_ms, *others_ms = (statistics.median(times[tool, name]) for name in requests)
        ratios = (f"{each / none_ms:.2f}" for each in others_ms)
        row(f"`{tool}`", f"{none_ms:.2f} ms", f"{others_ms[0]:.2f} ms", *ratios)
