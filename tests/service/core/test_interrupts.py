import asyncio

import pytest

from toolbay.core.interrupts import Alarms, Interrupt, Timeout

pytestmark = pytest.mark.anyio

NEVER_S = 3600


async def forever():
    await asyncio.Event().wait()


async def test_a_fired_block_raises_the_first_error_and_leaves_its_task_uncancelled():
    with pytest.raises(KeyError), Interrupt() as interrupt:  # noqa: PT012
        interrupt.fire(KeyError())
        interrupt.fire(ValueError())
        await forever()
    assert asyncio.current_task().cancelling() == 0


async def test_firing_at_the_end_of_a_block_or_after_it_harms_nothing():
    with Interrupt() as interrupt:
        interrupt.fire(KeyError())
    interrupt.fire(KeyError())
    await asyncio.sleep(0.01)
    assert asyncio.current_task().cancelling() == 0


async def test_a_cancellation_from_outside_wins_over_an_interrupt():
    interrupt = Interrupt()

    async def work():
        with interrupt:
            await forever()

    task = asyncio.create_task(work())
    await asyncio.sleep(0)
    interrupt.fire(KeyError())
    asyncio.get_running_loop().call_soon(task.cancel)
    await asyncio.wait([task])
    assert task.cancelled()


async def test_an_inner_block_passes_on_an_outer_one_s_error():
    with pytest.raises(KeyError), Interrupt() as outer, Timeout(Alarms(), NEVER_S):  # noqa: PT012
        outer.fire(KeyError())
        await forever()


async def test_each_alarm_rings_unless_cleared_whatever_was_set_before_it():
    alarms, rung = Alarms(), []
    first, second = asyncio.Event(), asyncio.Event()

    def cleared():
        rung.append("cleared")

    alarms.set(NEVER_S, lambda: rung.append("late"))
    alarms.set(0.05, second.set)
    alarms.set(0, cleared)
    alarms.set(0.01, first.set)
    alarms.clear(cleared)
    await first.wait()
    await second.wait()
    assert rung == []
    with pytest.raises(TimeoutError), Timeout(alarms, 0.01):
        await forever()
