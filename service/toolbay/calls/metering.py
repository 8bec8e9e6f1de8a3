"""Applies budgets: counts calls and command time, and kills a command whose time has run out."""

import asyncio
import contextlib

from toolbay.calls.call import Call, CallFailed
from toolbay.core.errors import Problem
from toolbay_agent.raw import processes

_CHECK_S = 0.5


def check_budget(call: Call) -> None:
    for meter in call.meters:
        if meter.is_limited and (reason := meter.refusal(is_command=call.definition.starts_command)):
            raise CallFailed("budget_exceeded", f"{reason} Nothing was run.")


def charge_budget(call: Call) -> None:
    """Check and count a call with no await in between, so that racing calls can't overdraw."""
    check_budget(call)
    for meter in call.meters:
        meter.calls += 1


class CommandTimer:
    """Counts a block as command time, and stops the call if that runs out."""

    def __init__(self, call: Call) -> None:
        self._call = call

    def __enter__(self) -> None:
        for meter in self._call.meters:
            meter.begin_timing(self._kill)

    def __exit__(self, *_: object) -> None:
        for meter in self._call.meters:
            meter.end_timing(self._kill)

    def _kill(self, why: str) -> None:
        self._call.stop(CallFailed("budget_exceeded", f"{why} The command was killed."))


def meter_background(call: Call, data: object) -> None:
    """Meter a process that outlives its call. Only under a budget, since it polls twice a second."""
    process_id = getattr(data, call.definition.process_id_field or "", None)
    if process_id and any(meter.budget.command_ms is not None for meter in call.meters):
        call.session.spawn(_meter_process(call, process_id))


async def _meter_process(call: Call, process_id: str) -> None:
    """Count command time for as long as anything of it lives, and kill it when a budget runs out."""
    session, exhausted = call.session, asyncio.Event()

    def stop(_why: str) -> None:
        exhausted.set()

    with contextlib.ExitStack() as stack:
        for meter in call.meters:
            meter.begin_timing(stop)
            stack.callback(meter.end_timing, stop)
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
