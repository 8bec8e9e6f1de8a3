"""What a path means in the raw layer: anything that the session's user can reach, but not the agent."""

import os
import re

from toolbay_agent.call import Call
from toolbay_agent.errors import ErrorCode, ToolError
from toolbay_agent.realpath import real_path
from toolbay_agent.rules.access import Access
from toolbay_agent.session import Session

_PROC_PID_PATH = re.compile(r"/proc/(\d+)/([^/]+)")
_PUBLIC_PROC_ENTRIES = ("cgroup", "limits", "mountinfo", "mounts", "net", "status")
"""What `/proc/mounts`, `/proc/net` and the like lead to, and any process may read."""


def anchor(path: str, session: Session) -> str:
    """Make a path absolute from the workspace, wherever the model's `cd` has gone. No link is resolved."""
    paths = session.paths()
    paths.cwd = session.setup.workspace
    return paths.absolute(path)


def locate(path: str, call: Call, *, follow: bool = True, access: Access = Access.ALL) -> str:
    """Return the real path, existing or not, if the rules allow it. Without `follow`, a last link is kept."""
    real = real_path(given := anchor(path, call.session), follow=follow)
    _refuse_agent_path(real, path)
    if call.rules:
        call.rules.admit(real, given, access)
    return real


def check_opened(fd: int, shown: str) -> None:
    """Check an open file again: a command may have swapped a link on its path since `locate`."""
    _refuse_agent_path(os.readlink(f"/proc/self/fd/{fd}"), shown)


def _refuse_agent_path(real: str, shown: str) -> None:
    # The kernel closes the agent's memory and descriptors to every process but the agent itself.
    match = _PROC_PID_PATH.match(real)
    # Each of its threads has an unlisted directory of its own.
    if match and match[2] not in _PUBLIC_PROC_ENTRIES and os.path.exists(f"/proc/self/task/{match[1]}"):
        raise ToolError(ErrorCode.PERMISSION_DENIED, f"{shown} belongs to Toolbay's own process.")
