"""Adds up the disk space of the files under some mount points."""

import contextlib
import json
import os
import sys

_BLOCK_BYTES = 512


def used_bytes(mounts: list[str], others: list[str]) -> int:
    """Sum the disk use of files that may change meanwhile. A nested mount point is walked only if listed."""
    boundaries, pending, linked, total = {*mounts, *others}, list(mounts), set(), 0
    while pending:
        with contextlib.suppress(OSError), os.scandir(pending.pop()) as entries:
            for entry in entries:
                with contextlib.suppress(OSError):
                    found = entry.stat(follow_symlinks=False)
                    if entry.is_dir(follow_symlinks=False):
                        if entry.path not in boundaries:
                            pending.append(entry.path)
                    elif found.st_nlink > 1:
                        if (found.st_dev, found.st_ino) in linked:
                            continue
                        linked.add((found.st_dev, found.st_ino))
                    total += found.st_blocks * _BLOCK_BYTES
    return total


if __name__ == "__main__":
    print(used_bytes(**json.loads(sys.stdin.readline())), flush=True)
