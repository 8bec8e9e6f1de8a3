"""What secrets add to a call."""

import base64
import os
import statistics

from bench.measuring import heading, row, time_ms
from tests.support.server import Server

_ROUNDS = 15
_CALLS: dict[str, tuple[str, dict[str, object]]] = {
    "`ls` of 1,000 files": ("ls", {"path": "many", "limit": 1000}),
    "`read` of 2,000 lines": ("read", {"path": "lines"}),
    "`bash` that prints 7 MB": ("bash", {"command": "seq 1000000"}),
}


def run(server: Server) -> None:
    secrets = {
        "No secret": {},
        "One token": {"TOKEN": os.urandom(20).hex()},
        "40 PEM keys": {f"KEY_{number}": _pem() for number in range(40)},
    }
    boxes = [server.session(secrets=each) for each in secrets.values()]
    for box in boxes:
        box.sh("mkdir many; touch many/source_file_{0001..1000}.py; seq -f 'line %g of the file' 2000 >lines")
    heading("Call", *secrets)
    for label, (tool, arguments) in _CALLS.items():
        times = [[time_ms(lambda: box.ok(tool, **arguments)) for _ in range(_ROUNDS)] for box in boxes]  # noqa: B023
        row(label, *(f"{statistics.median(each):.0f} ms" for each in times))


def _pem() -> str:
    body = base64.encodebytes(os.urandom(1218)).decode()
    return f"-----BEGIN PRIVATE KEY-----\n{body}-----END PRIVATE KEY-----\n"
