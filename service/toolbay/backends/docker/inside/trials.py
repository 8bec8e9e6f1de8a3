"""Tries out what an engine claims."""

import errno
import os

_MARK = "/tmp/trial"
_PIECE_BYTES = 1024 * 1024


def has_run_before() -> bool:
    """Leave a file in the layer, and tell whether an earlier run's was still there."""
    was_there = os.path.exists(_MARK)
    os.close(os.open(_MARK, os.O_WRONLY | os.O_CREAT | os.O_SYNC))
    return was_there


def is_refused(size_mb: int) -> bool:
    """Whether the layer refuses this much data, which no file system can compress."""
    try:
        with open(_MARK, "wb") as file:
            for _ in range(size_mb):
                file.write(os.urandom(_PIECE_BYTES))
            os.fsync(file.fileno())
    except OSError as error:
        return error.errno in (errno.ENOSPC, errno.EDQUOT)
    return False
