"""Resolves names, and lists this host's own addresses."""

import asyncio
import socket
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from ipaddress import ip_address

import psutil  # type: ignore[import-untyped]

from toolbay.core.hosts import Address
from toolbay.egress.decisions import Cause, Refusal

_THREADS = 1024
"""Started as needed. With few, one tenant's sessions could keep them all waiting for a dead name server."""
_LOOKUPS_OF_ONE_SESSION = 4
_TIMEOUT_S = 20
_OWN_ADDRESSES_FRESH_S = 1


class SystemResolver:
    """The system's resolver, on threads of its own, so that slow name servers block nothing else."""

    def __init__(self) -> None:
        self.threads = ThreadPoolExecutor(_THREADS, "resolver")
        self._own: asyncio.Future[set[Address]] | None = None
        self._own_until = 0.0

    async def own_addresses(self) -> set[Address]:
        if self._own is None or time.monotonic() > self._own_until:
            self._own = asyncio.get_running_loop().run_in_executor(self.threads, _interface_addresses)
            self._own_until = time.monotonic() + _OWN_ADDRESSES_FRESH_S
        return await asyncio.shield(self._own)

    def close(self) -> None:
        self.threads.shutdown(wait=False, cancel_futures=True)


class SessionResolver:
    """One session's share of those threads. A lookup can't be stopped, so it counts until it is over."""

    def __init__(self, system: SystemResolver) -> None:
        self._system = system
        self._slots = asyncio.Semaphore(_LOOKUPS_OF_ONE_SESSION)

    async def __call__(self, name: str) -> Sequence[Address]:
        try:
            async with asyncio.timeout(_TIMEOUT_S):
                await self._slots.acquire()
                lookup = asyncio.get_running_loop().run_in_executor(self._system.threads, _look_up, name)
                lookup.add_done_callback(lambda _: self._slots.release())
                found = await asyncio.shield(lookup)
        except TimeoutError:
            found = f"no answer in {_TIMEOUT_S} s"
        if isinstance(found, str):
            raise Refusal(Cause.UNREACHABLE, f"{name} could not be resolved: {found}.")
        return found


def _look_up(name: str) -> list[Address] | str:
    """Resolve a name. Returns the addresses, or why there are none."""
    try:
        found = socket.getaddrinfo(name.encode(), None, type=socket.SOCK_STREAM)
    except OSError as error:
        return str(error.strerror)
    return [_parsed(str(entry[4][0])) for entry in found]


def _interface_addresses() -> set[Address]:
    entries = (entry for entries in psutil.net_if_addrs().values() for entry in entries)
    return {_parsed(entry.address) for entry in entries if entry.family in (socket.AF_INET, socket.AF_INET6)}


def _parsed(text: str) -> Address:
    return ip_address(text.partition("%")[0])
