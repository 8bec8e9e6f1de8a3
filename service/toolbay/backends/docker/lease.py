"""A lock among services that share nothing but an engine.

It saves work and guards nothing: if a holder stalls, two may go ahead.
"""

import asyncio
import contextlib
import secrets
import time
from collections.abc import AsyncIterator, Callable

from toolbay.backends.docker import labels
from toolbay.backends.docker.engine import Engine, tolerate
from toolbay.backends.errors import BackendUnavailable

_BEATS_PER_LEASE = 10


@contextlib.asynccontextmanager
async def lease(
    engine: Engine, name: str, on_wait: Callable[[], None], expiry_s: float = 20
) -> AsyncIterator[None]:
    """Hold the lock `name`. A holder that sends no heartbeat for `expiry_s` loses it."""
    heartbeat = f"{name}-pulse"
    await _acquire(engine, name, heartbeat, on_wait, expiry_s)
    beating = asyncio.create_task(_heartbeat(engine, heartbeat, expiry_s / _BEATS_PER_LEASE))
    try:
        yield
    finally:
        beating.cancel()
        await asyncio.wait([beating])
        with contextlib.suppress(BackendUnavailable):
            await _remove(engine, heartbeat)
            await _remove(engine, name)


async def _acquire(
    engine: Engine, name: str, heartbeat: str, on_wait: Callable[[], None], expiry_s: float
) -> None:
    token = secrets.token_hex(8)
    last_seen, last_change = None, 0.0
    while (holder := await _claim(engine, name, token)) != token:
        if last_seen is None:
            on_wait()
        beat = await engine.find(lambda api: api.inspect_volume(heartbeat))
        # Only changes are compared, since the holder's clock may be another machine's.
        if (seen := (holder, beat and beat["Labels"])) != last_seen:
            last_seen, last_change = seen, time.monotonic()
        elif time.monotonic() - last_change > expiry_s:
            await _remove(engine, name)
            continue
        await asyncio.sleep(expiry_s / _BEATS_PER_LEASE)


async def _heartbeat(engine: Engine, heartbeat: str, interval_s: float) -> None:
    while True:
        with contextlib.suppress(BackendUnavailable):
            await _remove(engine, heartbeat)
            await _claim(engine, heartbeat, secrets.token_hex(8))
        await asyncio.sleep(interval_s)


async def _claim(engine: Engine, name: str, token: str) -> str | None:
    """Try for the lock, and return its holder. Creating an existing volume returns its first labels."""
    volume = await engine.call(lambda api: api.create_volume(name, labels={labels.LEASE: token}))
    holder: str | None = (volume["Labels"] or {}).get(labels.LEASE)
    return holder


async def _remove(engine: Engine, name: str) -> None:
    with tolerate(404):
        await engine.call(lambda api: api.remove_volume(name))
