"""Reading a whole file so that a torn copy never passes for a good one."""

import os
from collections.abc import Callable, Iterator
from typing import BinaryIO

from toolbay_agent.errors import ErrorCode, ToolError
from toolbay_agent.files.safe_open import chunks_of


def changed(shown: str) -> ToolError:
    return ToolError(ErrorCode.STALE_READ, f"{shown} changed while it was being read. Try again.")


def verified_chunks(
    file: BinaryIO, status: os.stat_result, shown: str, check: Callable[[], None]
) -> Iterator[bytes]:
    """Yield exactly as many bytes as `status` says. If the file changed, raise in place of the last chunk.

    A file that grows meanwhile is taken for a log, and gives its content up to the original size.
    """
    left = status.st_size
    for chunk in chunks_of(file, 0, left, check):
        left -= len(chunk)
        if not left:
            now = os.fstat(file.fileno())
            if now.st_mtime_ns != status.st_mtime_ns and now.st_size <= status.st_size:
                raise changed(shown)
        yield chunk
    if left:
        raise changed(shown)
