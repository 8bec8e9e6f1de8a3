"""Copies each directory in one directory onto its namesake in another, and tells the size of the copies."""

import json
import os
import subprocess
import sys

_ERROR_BYTES = 500


def copy(sources: str, targets: str) -> int:
    for name in os.listdir(sources):
        _run("cp", "--archive", "--reflink=auto", "-T", f"{sources}/{name}", f"{targets}/{name}")
    return int(_run("du", "--summarize", "--block-size=1", targets).split()[0])


def _run(*argv: str) -> bytes:
    done = subprocess.run(argv, stdin=subprocess.DEVNULL, capture_output=True)
    if done.returncode:
        sys.exit(done.stderr[-_ERROR_BYTES:].decode(errors="replace") or f"{argv[0]} was killed.")
    return done.stdout


if __name__ == "__main__":
    print(copy(**json.loads(sys.stdin.readline())), flush=True)
