"""Finds the command that made a connection, so that its result can say why that was refused."""

import contextlib
import os

from toolbay_agent.processes.descendants import ProcessTable
from toolbay_agent.processes.jobs import Jobs
from toolbay_agent.session import Session

MAX_REASONS = 5


def explain(session: Session, port: int, from_port: int, reason: str) -> None:
    """Add the reason to the status of the command that owns the connection."""
    name = _socket_name(port, from_port)
    process_table = ProcessTable()
    owners, possible_owners = [], []
    for job in session.part(Jobs).all():
        answers = {_has_socket(pid, name) for pid in job.processes(process_table)}
        if True in answers:
            owners.append(job)
        elif None in answers:
            possible_owners.append(job)
    for job in owners or possible_owners:
        reasons = job.status.network_errors
        if reason not in reasons:
            reasons[:] = [*reasons, reason][-MAX_REASONS:]


def _socket_name(port: int, from_port: int) -> str | None:
    """Return what the client's descriptor links to."""
    ends = (f":{from_port:04X}", f":{port:04X}")
    for table in ("tcp", "tcp6"):
        with contextlib.suppress(OSError), open(f"/proc/net/{table}") as file:
            for fields in map(str.split, file):
                if (fields[1][-5:], fields[2][-5:]) == ends:
                    return f"socket:[{fields[9]}]"
    return None


def _has_socket(pid: int, name: str | None) -> bool | None:
    """Whether a process has the socket open. None if unknown, as for a process of another user."""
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
