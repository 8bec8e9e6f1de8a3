"""Shares the event loop with large work, which is done in slices.

A thread would not help: pydantic-core, json, base64 and re keep the GIL for the whole of a call.
"""

import asyncio
from collections.abc import AsyncIterator, Iterable, Iterator
from contextvars import ContextVar
from typing import AnyStr

SLICE = 256 * 1024
"""How many bytes or characters are handled at a time. The slowest codec takes a few milliseconds for it."""

_PIECE_WEIGHT = 1024

turns: ContextVar[asyncio.Lock] = ContextVar("turns")
"""The lock on which the current tenant's requests queue for the event loop."""


async def pause() -> None:
    """Let others run. However many requests a tenant has, one of them goes on in each turn of the loop."""
    async with turns.get(None) or asyncio.Lock():
        await asyncio.sleep(0)


async def paced(pieces: Iterable[AnyStr]) -> AsyncIterator[AnyStr]:
    """Yield the pieces, with a pause for each slice's worth, so that small work has none."""
    size = 0
    for piece in pieces:
        yield piece
        if (size := size + len(piece) + _PIECE_WEIGHT) >= SLICE:
            size = 0
            await pause()


def slices(data: AnyStr, size: int = 0) -> Iterator[AnyStr]:
    size = size or SLICE
    return (data[start : start + size] for start in range(0, len(data), size))
