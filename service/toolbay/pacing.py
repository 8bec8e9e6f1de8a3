"""Shares the event loop with large work, which is done in slices.

A thread would not help: pydantic-core, json, base64 and re keep the GIL for the whole of a call.
"""

import asyncio
from collections.abc import AsyncIterator, Iterable, Iterator
from contextvars import ContextVar
from typing import AnyStr, TypeVar

SLICE = 256 * 1024
"""How many bytes or characters are handled at a time. The slowest codec takes a few milliseconds for it."""

T = TypeVar("T")

turns: ContextVar[asyncio.Lock] = ContextVar("turns")
"""The queue of the tenant that is being served."""


async def pause() -> None:
    """Let others run. However many requests a tenant has, one of them goes on in each turn of the loop."""
    async with turns.get(None) or asyncio.Lock():
        await asyncio.sleep(0)


async def paced(pieces: Iterable[T]) -> AsyncIterator[T]:
    """The pieces, with a pause after each but the first, so that small work has none."""
    for place, piece in enumerate(pieces):
        yield piece
        if place:
            await pause()


def slices(data: AnyStr) -> Iterator[AnyStr]:
    return (data[start : start + SLICE] for start in range(0, len(data), SLICE))
