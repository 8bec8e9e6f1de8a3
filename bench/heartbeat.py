"""Runs `toolbay`, and notes in the file `holds` each turn of its event loop that used much processor time."""

import asyncio
import time
from collections.abc import Coroutine
from pathlib import Path
from typing import Any

import uvloop

from toolbay.cli.main import app

_BEAT_S = 0.001
_NOTED_MS = 2
_run = uvloop.run


async def _watched(main: Coroutine[Any, Any, None]) -> None:
    loop = asyncio.get_running_loop()
    with Path("holds").open("a", buffering=1) as holds:

        def beat(before_s: float) -> None:
            if (held_ms := (time.thread_time() - before_s) * 1000) > _NOTED_MS:
                print(held_ms, file=holds)
            loop.call_later(_BEAT_S, beat, time.thread_time())

        beat(time.thread_time())
        await main


uvloop.run = lambda main: _run(_watched(main))
app()
