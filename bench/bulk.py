"""Large work beside the bare program that does it: a search beside ripgrep, a transfer beside `docker cp`."""

import os
import statistics
import subprocess
from collections import defaultdict
from pathlib import Path

from bench.measuring import MIB, heading, row, time_ms
from bench.plain import PlainClient
from tests.support.box import PRINT_CONTAINER_ID
from tests.support.server import Server

FILES = 20_000
_SEARCHES = 15
_TRANSFER_BYTES = 256 * MIB
_TRANSFERS = 5
MAKE_FILES = f"""python3 - <<'END'
import os
for number in range({FILES}):
    os.makedirs(folder := f"tree/{{number // 200}}", exist_ok=True)
    with open(f"{{folder}}/{{number}}.py", "w") as file:
        file.write("value = compute(input)\\n" * 40 + "needle\\n" * (number % 400 == 0))
END"""
_RIPGREP = (
    "began=$EPOCHREALTIME; rg -n needle tree >/tmp/found; echo $began $EPOCHREALTIME $(wc -l </tmp/found)"
)


def run(server: Server) -> None:
    client = PlainClient(server)
    session = client.create()
    heading("Median", "Toolbay", "The bare program", "Ratio")
    for name, times in (_search(client, session) | _transfer(client, session, server.directory)).items():
        ours, theirs = map(statistics.median, zip(*times, strict=True))
        row(name, f"{ours:.0f} ms", f"{theirs:.0f} ms", f"{ours / theirs:.2f}")


def _search(client: PlainClient, session: str) -> dict[str, list[tuple[float, float]]]:
    """Ripgrep is timed inside the container, so none of Toolbay's own time is in its figure."""
    client.tool(session, "bash", command=MAKE_FILES, timeout_ms=600_000)

    def ripgrep_ms() -> float:
        began, ended, count = client.tool(session, "bash", command=_RIPGREP)["output"].split()
        assert int(count) == FILES // 400
        return (float(ended) - float(began)) * 1000

    def grep() -> None:
        assert client.tool(session, "grep", pattern="needle", path="tree")["data"]["total"] == FILES // 400

    ripgrep_ms()
    return {f"`grep`, {FILES:,} files": [(time_ms(grep), ripgrep_ms()) for _ in range(_SEARCHES)]}


def _transfer(client: PlainClient, session: str, directory: Path) -> dict[str, list[tuple[float, float]]]:
    """Both sides go from a file on the host to a new file in the container, and back."""
    source, copy, url = directory / "source", directory / "copy", f"{session}/files?path=big"
    source.write_bytes(os.urandom(_TRANSFER_BYTES))
    inside = f"{client.tool(session, 'bash', command=PRINT_CONTAINER_ID)['output'].strip()}:/workspace/big"

    def docker_cp(origin: object, target: object) -> None:
        subprocess.run(["docker", "cp", str(origin), str(target)], check=True, capture_output=True)

    sides = [
        (lambda: client.upload(url, source), lambda: client.download(url, copy)),
        (lambda: docker_cp(source, inside), lambda: docker_cp(inside, copy)),
    ]
    times = defaultdict(list)
    for _ in range(_TRANSFERS):
        pairs = []
        for upload, download in sides:
            pairs.append((time_ms(upload), time_ms(download)))
            assert copy.read_bytes() == source.read_bytes()
            copy.unlink()
            client.tool(session, "bash", command="rm -f big")
        for name, pair in zip(("Upload", "Download"), zip(*pairs, strict=True), strict=True):
            times[f"{name}, {_TRANSFER_BYTES // MIB} MiB"].append(pair)
    return times
