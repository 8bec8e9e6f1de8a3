"""Copies, measures and removes the directories of the local back end, whatever a sandbox has put in them."""

import asyncio
import contextlib
import os
import shutil
import signal
from pathlib import Path

from toolbay.backends import bubblewrap
from toolbay.backends.copy_progress import report_copy_progress
from toolbay.backends.errors import BackendUnavailable

_ERROR_BYTES = 500


async def copy_tree(kit: bubblewrap.HostKit, source: Path, target: Path) -> None:
    """Copy what is in `source` into `target`, which is made, and report the progress.

    A sandbox chose the names and links in the source, so the copy is sandboxed too.
    """
    try:
        await asyncio.to_thread(target.mkdir, exist_ok=True)
        process = await asyncio.create_subprocess_exec(
            *bubblewrap.copy_command(kit, source, target),
            env={},
            stdin=asyncio.subprocess.DEVNULL,
            stdout=asyncio.subprocess.PIPE,
            stderr=asyncio.subprocess.STDOUT,
            start_new_session=True,
        )
    except OSError as error:
        raise BackendUnavailable(f"Can't copy a sandbox's files: {error.strerror}.") from error
    assert process.stdout
    fault = b"the copy was killed"
    try:
        async for line in process.stdout:
            if not report_copy_progress(line):
                fault = line.strip()
        await process.wait()
    finally:
        if process.returncode is None:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            await process.wait()
    if process.returncode:
        cause = fault[:_ERROR_BYTES].decode(errors="replace")
        raise BackendUnavailable(f"Can't copy a sandbox's files: {cause}.")


async def remove_tree(directory: Path) -> bool:
    """Remove a directory tree. Returns whether it is gone."""
    with contextlib.suppress(RecursionError):
        await asyncio.to_thread(shutil.rmtree, directory, ignore_errors=True)
    # What is left is read-only, or deeper than Python can follow.
    for program in (("chmod", "-R", "u+rwX"), ("rm", "-rf")):
        if await asyncio.to_thread(directory.exists):
            await (await asyncio.create_subprocess_exec(*program, "--", directory)).wait()
    return not await asyncio.to_thread(directory.exists)


async def tree_bytes(directory: Path) -> int:
    try:
        du = await asyncio.create_subprocess_exec(
            *("du", "-sk", "--", directory), stdout=asyncio.subprocess.PIPE, stderr=asyncio.subprocess.DEVNULL
        )
        return int((await du.communicate())[0].partition(b"\t")[0]) * 1024
    except (OSError, ValueError) as error:
        raise BackendUnavailable(f"Can't measure the files of {directory.name}.") from error


async def sync_disk(directory: Path) -> None:
    """Wait until all that was written to this directory's file system is on disk."""
    if await (await asyncio.create_subprocess_exec("sync", "-f", directory)).wait():
        raise BackendUnavailable("Can't write a snapshot's files to disk.")
