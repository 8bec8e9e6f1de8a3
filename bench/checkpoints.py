"""What a checkpoint costs, and what `auto` adds to a call, beside `git status` in the same sandbox."""

import base64
import http.client
import json
import statistics
import time
from collections import defaultdict
from collections.abc import Callable
from typing import Any

from bench.measuring import heading, row, time_ms
from tests.support.server import API_KEY, Server

_ROUNDS = 15
_TREES = ((20_000, 1, 0), (20_000, 200, 0), (20_000, 2000, 0), (2000, 200, 0), (2000, 200, 40_000))
"""Files, their directories, and files in node_modules."""
_AUTO_TREES = ((20_000, 1, 0), (20_000, 2000, 0), (20_000, 2000, 40_000))

_PLANT = """
import os, sys
files, directories, ignored = map(int, sys.argv[1:])
for number in range(ignored):
    directory = f"node_modules/{number // 50}/{number // 10 % 5}"
    os.makedirs(directory, exist_ok=True)
    open(f"{directory}/{number}.js", "w").close()
for number in range(files):
    directory = f"src/{number % directories // 20}/{number % directories}"
    os.makedirs(directory, exist_ok=True)
    with open(f"{directory}/{number}.py", "w") as file:
        file.writelines(f"value_{line} = {hash((number, line))}\\n" for line in range(30))
"""
_COMMIT = """
printf '%s\\n' '*.pyc' '__pycache__/' '/build' '*.log' node_modules >.gitignore
git init -q
git add -A
git -c gc.auto=0 -c user.name=Bench -c user.email=bench@example.com commit -qm all
sync; sleep 2; git status --short
"""
# Timed inside the sandbox, so only the checkpoint pays for a request.
_STATUS = "t=$EPOCHREALTIME; git status --short >/tmp/out; echo $t $EPOCHREALTIME $(wc -l </tmp/out)"
_STATE_BYTES = "du -sb /.toolbay/state/v1/checkpoints | cut -f1"
_CALLS: dict[str, Callable[[int], tuple[str, dict[str, str]]]] = {
    "`true`": lambda number: ("bash", {"command": "true"}),
    "`echo >>file`": lambda number: ("bash", {"command": f"echo {number} >>src/0/0/0.py"}),
    "`touch new`": lambda number: ("bash", {"command": f"touch src/0/0/new{number}.py"}),
    "`write`": lambda number: ("write", {"path": "src/0/0/own.py", "content": f"old = {number}\n"}),
    "`edit`": lambda number: ("edit", {"path": "src/0/0/own.py", "old_string": "old", "new_string": "new"}),
}
"""Each gives a tool and its arguments for one round."""


class _Workspace:
    """A session with a committed tree, and a connection of its own."""

    def __init__(self, server: Server, tree: tuple[int, int, int], **settings: str) -> None:
        self.box = server.session(**settings)
        self._connection = http.client.HTTPConnection("127.0.0.1", server.port)
        self.shell('python3 -c "$@"; ' + _COMMIT, _PLANT, *map(str, tree))

    def post(self, path: str, /, **body: Any) -> Any:
        self._connection.request(
            "POST", self.box.url + path, json.dumps(body).encode(), {"Authorization": f"Bearer {API_KEY}"}
        )
        response = self._connection.getresponse()
        assert response.status < 300, response.read()
        return json.load(response)

    def shell(self, command: str, *arguments: str) -> list[float]:
        # The server closes a connection that was idle while another tree was planted.
        self._connection.close()
        result = self.post("/exec", argv=["bash", "-ec", command, "bash", *arguments], timeout_ms=600_000)
        assert result["exit_code"] == 0, base64.b64decode(result["stderr_base64"])
        return [float(word) for word in base64.b64decode(result["stdout_base64"]).split()]


def run(server: Server) -> None:
    heading(
        "Files",
        "Directories",
        "Ignored",
        "First checkpoint",
        "`git status`",
        "Checkpoint",
        "Ratio",
        "Stored",
        "Restore",
    )
    for tree in _TREES:
        row(*tree, *_measure(server, tree))
    print()
    heading("Files", "Directories", "Ignored", "`git status`", *(f"`auto` adds to {name}" for name in _CALLS))
    for tree in _AUTO_TREES:
        row(*tree, *_measure_auto(server, tree))


def _measure_auto(server: Server, tree: tuple[int, int, int]) -> list[str]:
    """Make the same calls in a session with `auto` and in one without, in turns."""
    plain, auto = _Workspace(server, tree), _Workspace(server, tree, checkpoints="auto")
    git_ms, added_ms = [], defaultdict(list)
    for number in range(_ROUNDS):
        start, end, _ = plain.shell(_STATUS)
        git_ms.append((end - start) * 1000)
        for name, make in _CALLS.items():
            (tool, arguments), took_ms = make(number), {}
            for workspace in (plain, auto) if number % 2 else (auto, plain):
                began = time.perf_counter()
                result = workspace.post(f"/tools/{tool}", **arguments)
                took_ms[workspace] = (time.perf_counter() - began) * 1000
                assert result["ok"], result
                changed = sum(result["changes"]["counts"].values()) if result.get("changes") else 0
                assert changed == (workspace is auto and name != "`true`"), result
            added_ms[name].append(took_ms[auto] - took_ms[plain])
    plain.box.delete()
    auto.box.delete()
    return [f"{statistics.median(times_ms):.1f} ms" for times_ms in (git_ms, *added_ms.values())]


def _measure(server: Server, tree: tuple[int, int, int]) -> list[str]:
    workspace = _Workspace(server, tree)
    box, post, shell = workspace.box, workspace.post, workspace.shell
    first_ms = time_ms(lambda: post("/checkpoints", label="first"))
    git_ms, checkpoint_ms, stored = [], [], []
    for number in range(_ROUNDS):
        # A tool replaces the file, so its directory has to be listed again too.
        box.ok("write", path="src/0/0/0.py", content=f"changed = {number}\n" * 60)
        (size,) = shell(_STATE_BYTES)
        start, end, changed = shell(_STATUS)
        git_ms.append((end - start) * 1000)
        began = time.perf_counter()
        taken = post("/checkpoints")
        checkpoint_ms.append((time.perf_counter() - began) * 1000)
        assert changed == 1
        assert taken["counts"] == {"added": 0, "changed": 1, "removed": 0}
        stored.append(shell(_STATE_BYTES)[0] - size)
    restore_ms = time_ms(lambda: post("/checkpoints/first/restore"))
    assert shell(_STATUS)[2] == 0
    box.delete()
    git, checkpoint = statistics.median(git_ms), statistics.median(checkpoint_ms)
    return [
        f"{first_ms / 1000:.1f} s",
        f"{git:.0f} ms",
        f"{checkpoint:.0f} ms",
        f"{checkpoint / git:.1f}",
        f"{max(stored) / 1024:.1f} KiB",
        f"{restore_ms:.0f} ms",
    ]
