"""The three small calls that several benchmarks make, and callers that make them without a pause."""

import asyncio
import itertools
import json
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import Any

from bench.measuring import cpu_ns
from bench.plain import PlainClient
from tests.support.server import API_KEY, Server

MIX: dict[str, dict[str, Any]] = {
    "write": {"path": "/workspace/f", "content": ("x" * 63 + "\n") * 64},
    "read": {"path": "/workspace/f"},
    "bash": {"command": "echo hi"},
}


def open_sessions(server: Server, count: int) -> list[str]:
    """The paths of new sessions, each of which has made the three calls."""

    def open_one(_: int) -> str:
        client = PlainClient(server)
        session = client.create()
        for tool, arguments in MIX.items():
            client.tool(session, tool, **arguments)
        client.connection.close()
        return session

    with ThreadPoolExecutor(4) as threads:
        return list(threads.map(open_one, range(count)))


def delete_sessions(server: Server, sessions: list[str]) -> None:
    with ThreadPoolExecutor(4) as threads:
        list(threads.map(lambda session: server.http.delete(session).raise_for_status(), sessions))


@dataclass
class Callers:
    """A caller for each share of the sessions. The figures add up over all runs. Every call must succeed."""

    server: Server
    shares: list[list[str]]
    tools: tuple[str, ...] = tuple(MIX)
    times_ms: list[float] = field(default_factory=list)
    _elapsed_s: float = 0
    _service_ns: int = 0

    def __post_init__(self) -> None:
        self._plans = [itertools.cycle(itertools.product(share, self.tools)) for share in self.shares]

    @property
    def calls_per_s(self) -> float:
        return len(self.times_ms) / self._elapsed_s

    @property
    def service_ms_per_call(self) -> float:
        """Processor time."""
        return self._service_ns / 1e6 / len(self.times_ms)

    def run(self, seconds: float) -> None:
        async def all_callers() -> None:
            await asyncio.gather(*(self._call(plan, began + seconds) for plan in self._plans))

        began, before_ns = time.perf_counter(), cpu_ns(self.server.process.pid)
        asyncio.run(all_callers())
        self._elapsed_s += time.perf_counter() - began
        self._service_ns += cpu_ns(self.server.process.pid) - before_ns

    async def _call(self, plan: Iterator[tuple[str, str]], until: float) -> None:
        """Bare HTTP, since the callers share the machine with what they measure."""
        reader, writer = await asyncio.open_connection("127.0.0.1", self.server.port)
        while (began := time.perf_counter()) < until:
            session, tool = next(plan)
            body = json.dumps(MIX[tool])
            writer.write(
                f"POST {session}/tools/{tool} HTTP/1.1\r\nHost: localhost\r\n"
                f"Authorization: Bearer {API_KEY}\r\nContent-Length: {len(body)}\r\n\r\n{body}".encode()
            )
            head = await reader.readuntil(b"\r\n\r\n")
            answer = await reader.readexactly(int(head.lower().partition(b"content-length:")[2].split()[0]))
            self.times_ms.append((time.perf_counter() - began) * 1000)
            assert json.loads(answer).get("ok") is True, answer
        writer.close()
