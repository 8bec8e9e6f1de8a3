import asyncio
import contextlib

import pytest

from toolbay.core.errors import Problem
from toolbay.schemas.settings.network import PreviewSettings
from toolbay.sessions.previews import traffic

pytestmark = pytest.mark.anyio


@pytest.mark.parametrize(("connections", "pids", "limit"), [(3, 512, 3), (64, 32, 8)])
async def test_a_request_past_the_limit_waits_and_is_then_refused(monkeypatch, connections, pids, limit):
    turnstile = traffic.PreviewLimiter(PreviewSettings(connections=connections), pids)

    async def visit():
        async with turnstile.slot():
            pass

    async with contextlib.AsyncExitStack() as stack:
        for _ in range(limit):
            await stack.enter_async_context(turnstile.slot())
        patient = asyncio.create_task(visit())
        await asyncio.sleep(0)
        monkeypatch.setattr(traffic, "MAX_WAIT_S", 0.01)
        with pytest.raises(Problem, match=f"{limit} connections at once"):
            await visit()
        assert not patient.done()
    await patient
