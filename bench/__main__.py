import argparse
import importlib
import os
import platform
import tempfile

from tests.support.server import Server

_PLAIN = (
    "costs",
    "throughput",
    "rules",
    "bulk",
    "crowd",
    "neighbours",
    "memory",
    "scale",
    "checkpoints",
    "forks",
    "disk",
    "recall",
    "masking",
    "network",
    "previews",
    "replicas",
    "soak",
)
BENCHMARKS = {"peers": "peers.race"} | {name: name for name in _PLAIN}
_DESCRIPTION = (
    "Prints Markdown tables. For a quick check of peers, throughput, rules or crowd, set BENCH_ROUNDS=2."
)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench", description=_DESCRIPTION)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"{', '.join(BENCHMARKS)}; by default, all")
    names = parser.parse_args().names
    if unknown := set(names) - BENCHMARKS.keys():
        parser.error(f"no benchmark is named {min(unknown)}")
    print(f"{platform.machine()}, {os.cpu_count()} cores, load {os.getloadavg()[0]:.1f}")
    for name in names or BENCHMARKS:
        print(f"\n## {name}\n", flush=True)
        with tempfile.TemporaryDirectory() as directory, Server(directory, "docker") as server:
            importlib.import_module(f"bench.{BENCHMARKS[name]}").run(server)


main()
