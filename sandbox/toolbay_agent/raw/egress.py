"""Hands the service the connections that commands make to the proxy and to credentials' URLs."""

from dataclasses import dataclass

from toolbay_agent.call import Call
from toolbay_agent.definition import Operation
from toolbay_agent.network import socket_owner
from toolbay_agent.network.listeners import Listeners, has_thread_to_spare
from toolbay_agent.processes.children import Children
from toolbay_agent.raw.control import NoArguments
from toolbay_agent.schema import Arguments, Data
from toolbay_agent.socket_relay import Relayed, relay


@dataclass(frozen=True, kw_only=True)
class Arrival:
    """An event of `egress.listen`."""

    connection: int
    port: int
    from_port: int


@dataclass(frozen=True, kw_only=True)
class TakeArguments(Arguments):
    connection: int


@dataclass(frozen=True, kw_only=True)
class ExplainArguments(Arguments):
    port: int
    from_port: int
    reason: str


@dataclass(frozen=True, kw_only=True)
class Done(Data):
    pass


def _listen(arguments: NoArguments, call: Call) -> Done:
    call.session.part(Listeners).serve(call)
    return Done()


def _take(arguments: TakeArguments, call: Call) -> Relayed:
    connection = call.session.part(Listeners).take(arguments.connection)
    if not has_thread_to_spare():
        connection.close()
        raise call.session.part(Children).at_process_limit()
    return relay(call, connection)


def _explain(arguments: ExplainArguments, call: Call) -> Done:
    socket_owner.explain(call.session, arguments.port, arguments.from_port, arguments.reason)
    return Done()


LISTEN = Operation(name="egress.listen", arguments=NoArguments, data=Done, run=_listen)
TAKE = Operation(name="egress.take", arguments=TakeArguments, data=Relayed, run=_take)
EXPLAIN = Operation(name="egress.explain", arguments=ExplainArguments, data=Done, run=_explain)
