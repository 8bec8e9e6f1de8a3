"""A recorded session on a real project, which any contestant can replay.

A model made `recording.jsonl`, through a running Toolbay. Its task was to give modules and classes plainer
names in this repository as it was first released, and to write a check of the imports. Each line has a call
from that session's journal, and a digest of its output. The last prints the hash of the resulting git tree.

`python -m bench.peers.recording < JOURNAL` makes such a file of an exported journal.
"""

import base64
import hashlib
import json
import re
import subprocess
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

from bench.measuring import time_ms
from bench.peers.contestants import Contestant
from tests.support import ROOT
from tests.support.releases import FIRST_RELEASE

_RECORDING = Path(__file__).with_suffix(".jsonl")
_FIRST_COMMIT = "git init -q -b main && git add -A && git commit -qm Start"
_DEFAULTS = {"offset": 0, "column": 1, "sort": "path", "output_mode": "content"}
_LINE_NUMBER = re.compile(r"^ *\d+\t", re.MULTILINE)
_NOTICE = re.compile(r"^(\[Lines \d+-\d+ of .*\]|No (matches|files) found\.)$", re.MULTILINE)


class RecordedCall(NamedTuple):
    tool: str
    arguments: dict[str, Any]
    digest: str


def load() -> list[RecordedCall]:
    return [RecordedCall(*json.loads(line)) for line in _RECORDING.read_text().splitlines()]


def plant_project(contestant: Contestant) -> None:
    """Make the workspace what it was when the recording began."""
    archive = subprocess.check_output(["git", "-C", ROOT, "archive", "--format=tar.gz", FIRST_RELEASE])
    contestant.call("write", path="/tmp/project", content=base64.b64encode(archive).decode())
    contestant.call("bash", command=f"base64 -d /tmp/project | tar xz && {_FIRST_COMMIT}")


def replay_ms(contestant: Contestant, call: RecordedCall) -> float:
    """Time one call, and then check its output."""
    outputs: list[str] = []
    took_ms = time_ms(lambda: outputs.append(contestant.call(call.tool, **call.arguments)))
    assert _digest(call.tool, outputs[0]) == call.digest, (contestant, call, outputs[0])
    return took_ms


def _digest(tool: str, output: str) -> str:
    """Of what all contestants agree on: no line numbers in a file, no notices, and no order in a search.

    A change has no output to agree on. Later calls show it.
    """
    if tool in ("write", "edit"):
        return ""
    lines = _NOTICE.sub("", _LINE_NUMBER.sub("", output)).rstrip().splitlines()
    if tool in ("grep", "glob", "ls"):
        lines = sorted(line.removeprefix("./") for line in lines)
    return hashlib.sha256("\n".join(lines).encode()).hexdigest()[:8]


def _calls_in(journal: Iterable[str]) -> Iterator[RecordedCall]:
    """Those after the project's first commit, without the arguments that have their defaults."""
    started, has_begun = {}, False
    for event in map(json.loads, journal):
        if event["type"] == "call.started":
            started[event["call_id"]] = event["data"]["arguments"]
        elif event["type"] == "call.finished":
            tool, arguments = event["tool"], started[event["call_id"]]
            if has_begun:
                given = {name: it for name, it in arguments.items() if it != _DEFAULTS.get(name, False)}
                yield RecordedCall(tool, given, _digest(tool, event["data"]["output"]))
            has_begun |= _FIRST_COMMIT in arguments.get("command", "")


if __name__ == "__main__":
    for each in _calls_in(sys.stdin):
        print(json.dumps(each, separators=(",", ":")))
