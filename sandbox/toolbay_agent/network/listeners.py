"""The loopback ports on which commands reach the service, and the connections that wait there."""

import contextlib
import itertools
import os
import socket
import threading
from collections.abc import Collection

from toolbay_agent.call import Call
from toolbay_agent.errors import ErrorCode, ToolError
from toolbay_agent.network.trust import write_bundle
from toolbay_agent.poller import Flag, wait
from toolbay_agent.session import Session

_BACKLOG = 1024
_MAX_WAITING = 32
"""Connections that the service has been told of and has not taken. Others wait in the kernel."""
_RETRY_S = 0.1


class Listeners:
    """The session's listening ports. They stay open while the service is unreachable, so commands wait."""

    def __init__(self, session: Session) -> None:
        self._lock = threading.Lock()
        self._sockets: dict[int, socket.socket] = {}
        self._waiting: dict[int, socket.socket] = {}
        self._numbers = itertools.count()
        self._changed = Flag()

    def keep_open(self, ports: Collection[int]) -> None:
        """Listen on exactly these ports. One that a command has taken is retried at the next setup."""
        with self._lock:
            for port in self._sockets.keys() - ports:
                self._sockets.pop(port).close()
            for port in set(ports) - self._sockets.keys():
                with contextlib.suppress(OSError):
                    self._sockets[port] = socket.create_server(("127.0.0.1", port), backlog=_BACKLOG)
                    self._sockets[port].setblocking(False)
            self._notify()

    def serve(self, call: Call) -> None:
        """Tell the service of each new connection, until the call is cancelled."""
        reported: set[int] = set()
        try:
            while True:
                with self._lock:
                    reported &= self._waiting.keys()
                    changed, has_room = self._changed, len(reported) < _MAX_WAITING
                    ports = {each.fileno(): port for port, each in self._sockets.items() if has_room}
                ready = wait(call.cancelled, changed, read=ports)
                call.check()
                for fd in ready:
                    if arrival := self._accept(ports[fd]):
                        reported.add(arrival["connection"])
                        call.emit(arrival)
                    else:
                        wait(call.cancelled, timeout_s=_RETRY_S)
        finally:
            for number in reported:
                with contextlib.suppress(ToolError):
                    self.take(number).close()

    def take(self, number: int) -> socket.socket:
        with self._lock:
            connection = self._waiting.pop(number, None)
            self._notify()
        if connection is None:
            raise ToolError(ErrorCode.NOT_FOUND, "That connection is gone.")
        return connection

    def _accept(self, port: int) -> dict[str, int] | None:
        with self._lock:
            try:
                connection, (_, from_port) = self._sockets[port].accept()
            except (KeyError, OSError):
                return None
            self._waiting[number := next(self._numbers)] = connection
        return {"connection": number, "port": port, "from_port": from_port}

    def _notify(self) -> None:
        changed, self._changed = self._changed, Flag()
        changed.set()


def apply_setup(session: Session) -> None:
    """Open the ports and write the CA bundle, before any command sees the variables that name them."""
    session.part(Listeners).keep_open(session.setup.ports)
    if session.setup.certificates:
        write_bundle(session)


def has_thread_to_spare() -> bool:
    """Whether a thread can start. At the process limit the last workers are for calls that can free it."""
    try:
        threading.Thread(target=os.getpid).start()
    except RuntimeError:
        return False
    return True
