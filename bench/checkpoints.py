"""A checkpoint after one changed file, beside `git status` in the same sandbox."""

import base64
import http.client
import json
import statistics
import time
from typing import Any

from bench.measuring import heading, row, time_ms
from tests.support.server import API_KEY, Server

_ROUNDS = 15
_TREES = ((20_000, 1, 0), (20_000, 200, 0), (20_000, 2000, 0), (2000, 200, 0), (2000, 200, 40_000))
"""Files, their directories, and files in node_modules."""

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


def _measure(server: Server, tree: tuple[int, int, int]) -> list[str]:
    box = server.session()
    connection = http.client.HTTPConnection("127.0.0.1", server.port)

    def post(path: str, **body: Any) -> Any:
        connection.request(
            "POST", box.url + path, json.dumps(body).encode(), {"Authorization": f"Bearer {API_KEY}"}
        )
        response = connection.getresponse()
        assert response.status < 300, response.read()
        return json.load(response)

    def shell(command: str, *arguments: str) -> list[float]:
        result = post("/exec", argv=["bash", "-ec", command, "bash", *arguments], timeout_ms=600_000)
        assert result["exit_code"] == 0, base64.b64decode(result["stderr_base64"])
        return [float(word) for word in base64.b64decode(result["stdout_base64"]).split()]

    shell('python3 -c "$@"', _PLANT, *map(str, tree))
    shell(_COMMIT)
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
