import asyncio
import contextlib

import pytest

from toolbay.core import tasks


@pytest.mark.anyio
async def test_closing_ends_a_task_that_swallows_a_cancellation(monkeypatch):
    async def stubborn():
        with contextlib.suppress(asyncio.CancelledError):
            await asyncio.Event().wait()
        await asyncio.Event().wait()

    monkeypatch.setattr(tasks, "_CANCEL_AGAIN_S", 0.01)
    task = (running := tasks.Tasks()).spawn(stubborn())
    await asyncio.sleep(0)
    await running.close()
    assert task.cancelled()
