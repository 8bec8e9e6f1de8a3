"""Carries the working directory and exported variables from one `bash` call to the next, as data.

The shell reports both before and after the command, and only the difference is applied to the session. It
reports to a named pipe: that needs no disk space, and no descriptor that the command could close or inherit.
"""

import contextlib
import itertools
import os
import re
import shlex
import stat
import threading
from collections.abc import Iterator

from toolbay_agent import mounts
from toolbay_agent.policy import KIB, MIB
from toolbay_agent.processes.exports import MAX_TOTAL_BYTES, MAX_VARIABLE_BYTES, Exports
from toolbay_agent.session import Session

_MAX_REPORT_BYTES = 8 * MIB
_SHELL_OWN = {"PWD", "SHLVL", "_", "IFS", "OPTIND", "SHELLOPTS", "BASHOPTS", "BASH_XTRACEFD"}

# The redirection hides `set -x`. Left of `&&`, a function passes `$?` on without tripping `set -e`.
_SAVE = "{ __toolbay_save && ((1)); } >/dev/null 2>&1"
EPILOGUE = "{ __toolbay_save last && ((1)); } >/dev/null 2>&1"

# In POSIX mode `unset` is the builtin whatever functions there are, and it then frees `builtin`.
_REPORTING = r"""
__toolbay_report() {
  [[ ! -p $__toolbay_pipe ]] ||
    { builtin pwd; builtin printf '\0'; builtin declare -px; builtin printf '\0'; } >|"$__toolbay_pipe"
}
__toolbay_save() {
  __toolbay_status=$?
  [[ -o posix ]] || { POSIXLY_CORRECT=y; unset -f builtin; unset POSIXLY_CORRECT; }
  [[ ${__toolbay_saved-} ]] || __toolbay_report
  [[ ${1-} != last ]] || { builtin set +v; [[ ${__toolbay_chained-} ]] || __toolbay_saved=y; }
  builtin return "$__toolbay_status"
}
trap 'SAVE' EXIT
""".replace("SAVE", _SAVE)

# A command's own EXIT trap would replace ours, so `trap` becomes a function that puts ours around it.
_CHAINING = r"""
__toolbay_chain() {
  [[ ${BASHPID-$$} == "$$" ]] || builtin return 0
  __toolbay_chained=y
  builtin eval "builtin set -- $(builtin trap -p EXIT)"
  [[ ${3-} == *__toolbay_save* ]] || builtin trap -- "SAVE; ${3-}"$'\n''SAVE' EXIT
}
[[ -o posix ]] || trap() { { builtin trap "$@" && __toolbay_chain; } 2>/dev/null || builtin trap "$@"; }
""".replace("SAVE", _SAVE)
_SETS_EXIT_TRAP = re.compile(r"[ \t'\"](?:EXIT|exit|0)\b")
# These mean something else inside a function. Such a command's state is still saved unless it exits early.
_NEEDS_PLAIN_TRAP = re.compile(r" (?:RETURN|DEBUG)\b|trap - [A-Z ]{0,80}ERR")

# `activate` defines this function, which is gone with the shell that ran it.
_DEACTIVATE = r"""
deactivate() { PATH=${PATH//"$VIRTUAL_ENV/bin:"}; unset VIRTUAL_ENV VIRTUAL_ENV_PROMPT PS1; }
"""

_QUOTED = rb""""[^"\\]*(?:\\.[^"\\]*)*"|\$'[^'\\]*(?:\\.[^'\\]*)*'"""
_DECLARATION = re.compile(
    rb"declare (?:-([\w-]+) )?(\w+)(?:=(%s)|=(?:%s|[^\n])*)?\n" % (_QUOTED, _QUOTED), re.S
)
_ESCAPED_IN_DOUBLE_QUOTES = re.compile(rb"\\([$`\"\\])")
_ESCAPED_IN_ANSI_QUOTES = re.compile(rb"\\([0-3][0-7]{2}|.)", re.S)
_ANSI_LETTERS = dict(zip(b"abEefnrtv", b"\a\b\x1b\x1b\f\n\r\t\v", strict=True))


def exports_prologue(session: Session) -> str:
    """Return a prologue that applies earlier calls' exports. Bash itself starts whatever they are."""
    if not (values := session.part(Exports).values()):
        return ""
    lines = [
        f"unset -v {name}" if value is None else f"export {name}={shlex.quote(value)}"
        for name, value in values.items()
    ]
    helpers = _DEACTIVATE if values.get("VIRTUAL_ENV") else ""
    return "\n".join([helpers, "{", *lines, "((1)); } 2>/dev/null\n"])


def trap_prologue(command: str) -> str:
    """Return what a reporting prologue needs in order to outlast this command's own traps."""
    chains = "trap" in command and _SETS_EXIT_TRAP.search(command) and not _NEEDS_PLAIN_TRAP.search(command)
    return _CHAINING if chains else ""


def without_traces(text: str) -> str:
    """Remove from output the trap that `set -v` echoes when a command exits."""
    return text.replace(f"{_SAVE}\n", "").replace(f"{_SAVE}; ", "")


class Report:
    """One shell's report of its working directory and exports."""

    def __init__(self, session: Session, path: str, fd: int) -> None:
        self._session = session
        self._path = path
        self.fd = fd
        self._data = bytearray()

    def prologue(self, init_script: str) -> str:
        return f"__toolbay_pipe={shlex.quote(self._path)}{_REPORTING}{init_script}__toolbay_report"

    def collect(self) -> bool:
        """Take some of what is in the pipe. Returns whether there was any."""
        try:
            data = os.read(self.fd, 64 * KIB)
        except BlockingIOError:
            return False
        self._data += data[: _MAX_REPORT_BYTES - len(self._data)]
        return len(self._data) < _MAX_REPORT_BYTES

    def apply(self) -> str | None:
        """Save what the finished shell changed. Returns a notice if some of it can't be carried over."""
        while self.collect():
            pass
        fields = bytes(self._data).split(b"\0")[:-1]
        directories, variables = fields[::2], fields[1::2]
        if directories and directories[-1] != directories[0] and directories[-1].startswith(b"/"):
            self._session.cwd = os.fsdecode(directories[-1].removesuffix(b"\n"))
        refused = []
        if len(self._data) == _MAX_REPORT_BYTES:
            refused = ["this command's exports"]
        elif variables and variables[-1] != variables[0]:
            before, after = parse_exports(variables[0]), parse_exports(variables[-1])
            changes = {
                name: after.get(name) for name in before | after if before.get(name) != after.get(name)
            }
            refused = self._session.part(Exports).update(changes)
        if not refused:
            return None
        return (
            f"Too large to carry over to later calls: {', '.join(refused[:20])}. The limits are "
            f"{MAX_VARIABLE_BYTES // KIB} KiB for a variable and {MAX_TOTAL_BYTES // KIB} KiB in all. "
            "Keep large data in a file."
        )


class Reports:
    """The session's named pipes for reports: one for each concurrent call, reused afterwards."""

    def __init__(self, session: Session) -> None:
        self._session = session
        self._lock = threading.Lock()
        self._busy: set[int] = set()

    @contextlib.contextmanager
    def open(self) -> Iterator[Report]:
        with self._lock:
            number = next(number for number in itertools.count() if number not in self._busy)
            self._busy.add(number)
        try:
            try:
                # Hidden and beside the records, so that a command which deletes those can still report.
                path, fd = _open_pipe(os.path.dirname(self._session.state_dir), f".report-{number}")
            except OSError:
                # A full disk may have no room even for a name.
                path, fd = _open_pipe("/dev/shm", f".toolbay-report-{number}")
            try:
                yield Report(self._session, path, fd)
            finally:
                os.close(fd)
        finally:
            self._busy.discard(number)


def parse_exports(listing: bytes) -> dict[str, str]:
    """Parse the variables that programs would inherit from the output of `declare -px`."""
    return {
        name.decode(): os.fsdecode(_unquote(value))
        for flags, name, value in _DECLARATION.findall(listing)
        if value and not set(flags) & set(b"aAn") and not _is_shell_own(name.decode())
    }


def _is_shell_own(name: str) -> bool:
    return name in _SHELL_OWN or name.startswith("__toolbay")


def _unquote(value: bytes) -> bytes:
    if value.startswith(b'"'):
        return _ESCAPED_IN_DOUBLE_QUOTES.sub(rb"\1", value[1:-1])
    return _ESCAPED_IN_ANSI_QUOTES.sub(lambda escape: _ansi_byte(escape[1]), value[2:-1])


def _ansi_byte(code: bytes) -> bytes:
    return bytes([int(code, 8) if len(code) > 1 else _ANSI_LETTERS.get(code[0], code[0])])


def _open_pipe(directory: str, name: str) -> tuple[str, int]:
    """Open a named pipe, for writing too, so that it never reads as ended between two reports."""
    path = os.path.join(directory, name)
    with contextlib.suppress(OSError):
        short, dir_fd = mounts.shortcut(path, directory)
        fd = os.open(short, os.O_RDWR | os.O_NONBLOCK, dir_fd=dir_fd)
        if stat.S_ISFIFO(os.fstat(fd).st_mode):
            return path, fd
        os.close(fd)
    os.makedirs(directory, exist_ok=True)
    with contextlib.suppress(FileNotFoundError):
        os.unlink(path)
    os.mkfifo(path, 0o600)
    return path, os.open(path, os.O_RDWR | os.O_NONBLOCK)
