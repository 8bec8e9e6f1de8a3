"""Holds a command that runs on after its call to the budgets of that call."""

import asyncio
import contextlib

from toolbay.calls.call import Call
from toolbay.core.errors import Problem
from toolbay_agent.raw import processes

_CHECK_S = 0.5


async def meter_process(call: Call, process_id: str) -> None:
    """Count command time for as long as anything of it lives, and kill it when a budget runs out."""
    session, exhausted = call.session, asyncio.Event()
    with contextlib.ExitStack() as stack:
        for meter in call.meters:
            stack.enter_context(meter.timing(lambda _: exhausted.set()))
        while True:
            try:
                if exhausted.is_set():
                    await session.ask(
                        processes.SIGNAL, processes.SignalArguments(id=process_id, signal="KILL")
                    )
                if not (
                    await session.ask(processes.GET, processes.IdArguments(id=process_id))
                ).live_processes:
                    return
            except Problem as problem:
                if problem.status != 503:
                    return
            await asyncio.sleep(_CHECK_S)
