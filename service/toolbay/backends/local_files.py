"""Copies, measures and removes the directories of the local back end, whatever a sandbox has put in them."""

import asyncio
import contextlib
import shutil
from pathlib import Path

from toolbay.backends import bubblewrap
from toolbay.backends.errors import BackendUnavailable

_VANISHED = b"No such file or directory"
_ERROR_BYTES = 500


async def copy_tree(source: Path, target: Path) -> None:
    """Copy what is in `source` into `target`, which is made. A file that goes meanwhile is left out.

    A running sandbox could swap a directory for a link during the copy, so the copy is sandboxed too.
    """
    try:
        await asyncio.to_thread(target.mkdir, exist_ok=True)
        process = await asyncio.create_subprocess_exec(
            *bubblewrap.copy_command(source, target),
            env={"PATH": "/usr/bin:/bin"},
            stdin=asyncio.subprocess.DEVNULL,
            stdout=asyncio.subprocess.DEVNULL,
            stderr=asyncio.subprocess.PIPE,
        )
    except OSError as error:
        raise BackendUnavailable(f"Can't copy a sandbox's files: {error.strerror}.") from error
    try:
        lines = (await process.communicate())[1].splitlines()
    finally:
        if process.returncode is None:
            process.kill()
            await process.wait()
    faults = [line for line in lines if not (line.startswith(b"cp: ") and line.endswith(_VANISHED))]
    if process.returncode and (faults or not lines):
        cause = faults[0][-_ERROR_BYTES:].decode(errors="replace") if faults else "the copy was killed"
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
