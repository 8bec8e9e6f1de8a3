"""Connections from outside to a server in the sandbox."""

import socket
from dataclasses import dataclass, field

from toolbay_agent.call import Call
from toolbay_agent.definition import Operation
from toolbay_agent.errors import ErrorCode, ToolError
from toolbay_agent.schema import Arguments
from toolbay_agent.socket_relay import Relayed, relay

# A server that is told to listen on "localhost" may take either.
_LOOPBACKS = ((socket.AF_INET, "127.0.0.1"), (socket.AF_INET6, "::1"))
_CONNECT_S = 4


@dataclass(frozen=True, kw_only=True)
class ConnectArguments(Arguments):
    port: int = field(metadata={"ge": 1, "le": 65535})


def _connect(arguments: ConnectArguments, call: Call) -> Relayed:
    # The proxy and credentials' URLs are the session's own, even if every open port is given a preview.
    for family, address in () if arguments.port in call.session.setup.ports else _LOOPBACKS:
        if connection := _try_connect(family, address, arguments.port):
            return relay(call, connection)
    raise ToolError(ErrorCode.NOT_RUNNING, f"Nothing listens on port {arguments.port}.")


def _try_connect(family: socket.AddressFamily, address: str, port: int) -> socket.socket | None:
    try:
        connection = socket.socket(family)
    except OSError:
        if family is socket.AF_INET:
            raise
        return None
    try:
        connection.settimeout(_CONNECT_S)
        connection.connect((address, port))
        # On a free port in the ephemeral range, the kernel now and then connects a socket to itself.
        if connection.getsockname() != connection.getpeername():
            return connection
    except OSError as error:
        if isinstance(error, TimeoutError):
            connection.close()
            raise ToolError(ErrorCode.TIMEOUT, f"Port {port} takes no more connections.") from None
    connection.close()
    return None


CONNECT = Operation(name="ports.connect", arguments=ConnectArguments, data=Relayed, run=_connect)
