"""Toolbay's results and refusals in the terms that Python's own files and processes use."""

import errno
import math

from toolbay.client import ApiError, models

NO_TIMEOUT_MS = 7 * 24 * 3600 * 1000
"""The longest that the server waits for a command."""
SESSION_GONE = frozenset({"session_not_found", "session_lost"})

_SHELL_SIGNAL_BASE = 128
_ERRNO_BY_CODE = {
    "not_found": errno.ENOENT,
    "not_a_directory": errno.ENOTDIR,
    "is_a_directory": errno.EISDIR,
    "not_a_file": errno.EINVAL,
    "invalid_argument": errno.EINVAL,
    "already_exists": errno.EEXIST,
    "not_empty": errno.ENOTEMPTY,
    "permission_denied": errno.EACCES,
    "denied": errno.EACCES,
    "no_space": errno.ENOSPC,
    "io_error": errno.EIO,
}


def os_error(error: ApiError) -> OSError | None:
    """Convert a refusal by the sandbox or its policy to FileNotFoundError or its like, or else None."""
    number = _ERRNO_BY_CODE.get(error.code)
    return None if number is None else OSError(number, error.detail)


def timeout_ms(timeout_s: float | None) -> int:
    return NO_TIMEOUT_MS if timeout_s is None else min(max(math.ceil(timeout_s * 1000), 1), NO_TIMEOUT_MS)


def exit_code(result: models.ExecResult) -> int:
    """Get the exit code as a shell reports it, also for a command that a signal ended."""
    return _SHELL_SIGNAL_BASE + (result.signal or 0) if result.exit_code is None else result.exit_code


def text(output: bytes) -> str:
    return output.decode(errors="replace")
