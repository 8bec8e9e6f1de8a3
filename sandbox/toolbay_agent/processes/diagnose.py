"""Tells whether a command failed for lack of disk space. The kernel keeps no count of that."""

import os
import re
from signal import SIGXFSZ

from toolbay_agent.models.processes import SHELL_SIGNAL_BASE
from toolbay_agent.policy import MIB
from toolbay_agent.processes.children import Child
from toolbay_agent.session_setup import Setup

LAST_WORDS_BYTES = 1024

_NEARLY_FULL_BYTES = 64 * MIB
_FILE_LIMIT = re.compile(rb"(?i)file too large|file size limit exceeded")
_NO_ROOM = re.compile(rb"(?i)no space left on device|disk quota exceeded")

_NO_WAY_OUT = (
    rb"could not resolve host|temporary failure (in name resolution|resolving)|network is unreachable"
    rb"|getaddrinfo (eai_again|enotfound)|: bad address '"
)
_ADVICE = {
    "none": "This session has no network. Only its creator can give it one.",
    "proxy": "This sandbox has no DNS and no route out. Only programs that use the proxy in $HTTPS_PROXY "
    "reach the network.",
}


def failed_for_space(child: Child, last_words: bytes, setup: Setup) -> bool:
    """`last_words` is the end of its output: a program that ignores SIGXFSZ gives no other sign."""
    if child.exit_code == 0:
        return False
    if child.signal == SIGXFSZ or child.exit_code == SHELL_SIGNAL_BASE + SIGXFSZ:
        return True
    if setup.disk_mb and _FILE_LIMIT.search(last_words):
        return True
    return bool(_NO_ROOM.search(last_words)) and _is_nearly_full(setup.workspace)


def _is_nearly_full(path: str) -> bool:
    try:
        disk = os.statvfs(path)
    except OSError:
        return False
    return disk.f_bavail * disk.f_frsize < _NEARLY_FULL_BYTES or disk.f_favail == 0 < disk.f_files


def failed_for_network(child: Child, last_words: bytes, setup: Setup) -> str | None:
    """What to tell whoever ran it."""
    advice = _ADVICE.get(setup.network) if child.exit_code else None
    return advice if advice and re.search(_NO_WAY_OUT, last_words.lower()) else None
