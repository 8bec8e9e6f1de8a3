"""Starts private engines, one at a time, runs tests on each, and removes it.

Other arguments go to pytest. With no path among them, the back-end, snapshot and limit tests run.
"""

import argparse
import signal
import subprocess
import sys
import time

from tests.engines.private import NAMES, private_engine
from tests.support.images import default_image
from tests.support.parts import engine

_QUICK = ["tests/service/backends/test_contract.py"]
_ALL = [
    "tests/service/backends",
    "tests/service/sessions/snapshots",
    "tests/service/sessions/test_limits.py",
    "tests/service/sessions/test_disk.py",
]


def parse_arguments():
    parser = argparse.ArgumentParser("python -m tests.engines", description=__doc__, allow_abbrev=False)
    parser.add_argument("--engine", action="append", choices=NAMES, help="may be repeated; all by default")
    parser.add_argument("--quick", action="store_true", help="the contract suite and default image alone")
    parser.add_argument("--run", nargs=argparse.REMAINDER, help="a command to run in place of pytest")
    options, for_pytest = parser.parse_known_args()
    if options.run is None:
        paths = _QUICK if options.quick else _ALL
        if any(word.startswith("tests/") for word in for_pytest):
            paths = []
        options.run = [sys.executable, "-m", "pytest", "--backend=docker", *paths, *for_pytest]
    elif for_pytest or not options.run:
        parser.error("--run takes a command, and no arguments for pytest")
    return options


def run_on(name, command, image_names):
    began = time.monotonic()
    with private_engine(name, image_names) as started:
        info = engine().info()
        print(
            f"The engine {name} ({info['ServerVersion']}, {info['Driver']}) is up, after "
            f"{time.monotonic() - began:.0f} s. Its log is {started.log}.",
            flush=True,
        )
        return subprocess.run(started.beside(command)).returncode


def main():
    options = parse_arguments()
    for number in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, lambda received, _: sys.exit(128 + received))
    image_names = [default_image()] if options.quick else None
    statuses = {name: run_on(name, options.run, image_names) for name in options.engine or NAMES}
    if failed := [name for name, status in statuses.items() if status]:
        print(f"Failed on: {', '.join(failed)}", file=sys.stderr)
        sys.exit(statuses[failed[0]])


if __name__ == "__main__":
    main()
