"""Tells whether a command failed for lack of disk space or network. The kernel keeps no count of that."""

import os
import re
from signal import SIGXFSZ

from toolbay_agent.models.processes import SHELL_SIGNAL_BASE
from toolbay_agent.policy import MIB
from toolbay_agent.processes.children import Child
from toolbay_agent.session_setup import Setup

OUTPUT_TAIL_BYTES = 1024

_NEARLY_FULL_BYTES = 64 * MIB
_FILE_LIMIT = re.compile(rb"(?i)file too large|file size limit exceeded")
_WRITE_FAILED = re.compile(rb"(?i)i/o error|write error|short write")
"""How BusyBox and others report any failed write."""
_NO_SPACE = re.compile(rb"(?i)no space left on device|disk quota exceeded")

_NO_NETWORK = (
    rb"could not resolve host|temporary failure (in name resolution|resolving)|network is unreachable"
    rb"|getaddrinfo (eai_again|enotfound)|: bad address '"
)
_ADVICE = {
    "none": "This session has no network. Only its creator can give it one.",
    "proxy": "This sandbox has no DNS and no route out. Only programs that use the proxy in $HTTPS_PROXY "
    "reach the network.",
}


def failed_for_space(child: Child, output_tail: bytes, setup: Setup, is_full: bool) -> bool:
    """Whether it ran out of disk. A program that ignores SIGXFSZ shows that only in `output_tail`."""
    if child.exit_code == 0 and not is_full:
        return False
    if child.signal == SIGXFSZ or child.exit_code == SHELL_SIGNAL_BASE + SIGXFSZ:
        return True
    if setup.disk_mb and _FILE_LIMIT.search(output_tail):
        return True
    if is_full and _WRITE_FAILED.search(output_tail):
        return True
    return bool(_NO_SPACE.search(output_tail)) and _is_nearly_full(setup.workspace)


def _is_nearly_full(path: str) -> bool:
    try:
        disk = os.statvfs(path)
    except OSError:
        return False
    return disk.f_bavail * disk.f_frsize < _NEARLY_FULL_BYTES or disk.f_favail == 0 < disk.f_files


def failed_for_network(child: Child, output_tail: bytes, setup: Setup) -> str | None:
    """Return advice for the caller if the command failed for lack of a network."""
    advice = _ADVICE.get(setup.network) if child.exit_code else None
    return advice if advice and re.search(_NO_NETWORK, output_tail.lower()) else None
