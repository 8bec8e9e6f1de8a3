"""A tenant's share of the worker threads."""

import asyncio
import threading

from toolbay.access.rate_limit import Throttle
from toolbay.schemas.access import Quota


def test_callers_that_hang_up_take_no_more_than_their_tenants_threads():
    begun, may_end = [], threading.Event()

    def work():
        begun.append(None)
        may_end.wait(30)

    async def hang_up_repeatedly():
        throttle = Throttle(Quota)
        try:
            for _ in range(5):
                call = asyncio.create_task(throttle.on_thread(work))
                await asyncio.sleep(0.02)
                call.cancel()
            assert await Throttle(Quota).on_thread(str, 1) == "1"
        finally:
            may_end.set()
        assert await throttle.on_thread(str, 2) == "2"

    asyncio.run(hang_up_repeatedly())
    assert len(begun) == 2
