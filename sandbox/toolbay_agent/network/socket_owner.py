"""Finds the command that made a connection, so that its result can say why that was refused."""

import contextlib
import os

from toolbay_agent.processes.descendants import ProcessTable
from toolbay_agent.processes.jobs import Jobs
from toolbay_agent.session import Session

MAX_REASONS = 5


def explain(session: Session, port: int, from_port: int, reason: str) -> None:
    """Add the reason to the status of the command that holds the connection."""
    name = _socket_name(port, from_port)
    census = ProcessTable()
    culprits, suspects = [], []
    for job in session.part(Jobs).all():
        verdicts = {_holds(pid, name) for pid in job.processes(census)}
        if True in verdicts:
            culprits.append(job)
        elif None in verdicts:
            suspects.append(job)
    for job in culprits or suspects:
        reasons = job.status.network_errors
        if reason not in reasons:
            reasons[:] = [*reasons, reason][-MAX_REASONS:]


def _socket_name(port: int, from_port: int) -> str | None:
    """What the client's descriptor links to."""
    ends = (f":{from_port:04X}", f":{port:04X}")
    for table in ("tcp", "tcp6"):
        with contextlib.suppress(OSError), open(f"/proc/net/{table}") as file:
            for fields in map(str.split, file):
                if (fields[1][-5:], fields[2][-5:]) == ends:
                    return f"socket:[{fields[9]}]"
    return None


def _holds(pid: int, name: str | None) -> bool | None:
    """None if it can't be told, as for a process of another user."""
    if name is None:
        return None
    try:
        for fd in os.listdir(f"/proc/{pid}/fd"):
            with contextlib.suppress(FileNotFoundError):
                if os.readlink(f"/proc/{pid}/fd/{fd}") == name:
                    return True
    except PermissionError:
        return None
    except OSError:
        pass
    return False
