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


def _beat(before_s: float) -> None:
    if (held_ms := (time.thread_time() - before_s) * 1000) > _NOTED_MS:
        print(held_ms, file=holds)
    asyncio.get_running_loop().call_later(_BEAT_S, _beat, time.thread_time())


async def _watched(main: Coroutine[Any, Any, None]) -> None:
    _beat(time.thread_time())
    await main


run = uvloop.run
uvloop.run = lambda main: run(_watched(main))
with Path("holds").open("a", buffering=1) as holds:
    app()
