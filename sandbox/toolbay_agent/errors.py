"""How a tool or an operation fails."""

import errno
import os
import resource
from enum import StrEnum


class ErrorCode(StrEnum):
    """Every code that the agent may report. The service accepts no other from a sandbox."""

    NOT_FOUND = "not_found"
    NOT_A_FILE = "not_a_file"
    NOT_A_DIRECTORY = "not_a_directory"
    IS_A_DIRECTORY = "is_a_directory"
    ALREADY_EXISTS = "already_exists"
    NOT_EMPTY = "not_empty"
    BINARY_FILE = "binary_file"
    TOO_LARGE = "too_large"
    PERMISSION_DENIED = "permission_denied"
    USER_UNAVAILABLE = "user_unavailable"
    NO_SPACE = "no_space"
    PATH_BLOCKED = "path_blocked"
    DENIED = "denied"
    STALE_READ = "stale_read"
    READ_REQUIRED = "read_required"
    NO_MATCH = "no_match"
    AMBIGUOUS_MATCH = "ambiguous_match"
    UNCHANGED = "unchanged"
    INVALID_ARGUMENT = "invalid_argument"
    INVALID_PATCH = "invalid_patch"
    INVALID_ARCHIVE = "invalid_archive"
    COMMAND_FAILED = "command_failed"
    TOOL_FAILED = "tool_failed"
    MISSING_PROGRAM = "missing_program"
    NOT_RUNNING = "not_running"
    NOT_A_REPOSITORY = "not_a_repository"
    WOULD_LOSE_WORK = "would_lose_work"
    RESTORE_INCOMPLETE = "restore_incomplete"
    TIMEOUT = "timeout"
    CANCELLED = "cancelled"
    OUT_OF_MEMORY = "out_of_memory"
    TOO_MANY_PROCESSES = "too_many_processes"
    LIMIT_REACHED = "limit_reached"
    OUTCOME_UNKNOWN = "outcome_unknown"
    RESULT_NOT_KEPT = "result_not_kept"
    AGENT_OUTDATED = "agent_outdated"
    IO_ERROR = "io_error"
    INTERNAL_ERROR = "internal_error"


_BY_ERRNO = {
    errno.ENOENT: ErrorCode.NOT_FOUND,
    errno.ENOTDIR: ErrorCode.NOT_A_DIRECTORY,
    errno.EISDIR: ErrorCode.NOT_A_FILE,
    errno.ENXIO: ErrorCode.NOT_A_FILE,
    errno.EEXIST: ErrorCode.ALREADY_EXISTS,
    errno.ENOTEMPTY: ErrorCode.NOT_EMPTY,
    errno.EACCES: ErrorCode.PERMISSION_DENIED,
    errno.EPERM: ErrorCode.PERMISSION_DENIED,
    errno.EROFS: ErrorCode.PERMISSION_DENIED,
    errno.ENOSPC: ErrorCode.NO_SPACE,
    errno.EDQUOT: ErrorCode.NO_SPACE,
    errno.EFBIG: ErrorCode.NO_SPACE,
    errno.E2BIG: ErrorCode.TOO_LARGE,
    errno.ENOMEM: ErrorCode.OUT_OF_MEMORY,
    errno.ELOOP: ErrorCode.INVALID_ARGUMENT,
    errno.ENAMETOOLONG: ErrorCode.INVALID_ARGUMENT,
    errno.EINVAL: ErrorCode.INVALID_ARGUMENT,
}


class ToolError(Exception):
    """Advice for the model: what went wrong, and what to try. A bug is any other exception."""

    def __init__(self, code: ErrorCode, message: str) -> None:
        super().__init__(message)
        self.code = code
        self.message = message

    @classmethod
    def from_os(cls, error: OSError, path: str | None = None) -> "ToolError":
        """Translate a system error. `path` names the file in place of the one in the error."""
        if path is None and isinstance(error.filename, str | bytes):
            path = os.fsdecode(error.filename)
        reason = error.strerror or str(error)
        code = _BY_ERRNO.get(error.errno or 0, ErrorCode.IO_ERROR)
        if code is ErrorCode.NO_SPACE:
            # The back end sets the limit on one file to the sandbox's disk limit.
            limit = resource.getrlimit(resource.RLIMIT_FSIZE)[0]
            if limit != resource.RLIM_INFINITY:
                reason += f". The sandbox may hold {limit >> 20} MiB, in one file or in all"
        return cls(code, f"{path}: {reason}." if path else f"{reason}.")


class Cancelled(ToolError):
    def __init__(self) -> None:
        super().__init__(ErrorCode.CANCELLED, "The call was cancelled.")
