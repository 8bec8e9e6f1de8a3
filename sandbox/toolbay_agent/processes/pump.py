"""The one thread that attends to every job for which no call is waiting."""

import threading
import time

from toolbay_agent.poller import Flag, wait
from toolbay_agent.processes.health import Health
from toolbay_agent.processes.job import JobMonitor

_RETRY_S = 0.05
_HEALTH_CHECK_S = 1.0
"""A process that runs on may change the agent's limits at any time."""


class Pump:
    def __init__(self, health: Health) -> None:
        """Raises RuntimeError at the process limit."""
        self._health = health
        self._lock = threading.Lock()
        self._attendants: list[JobMonitor] = []
        self._added = Flag()
        threading.Thread(target=self._run, name="pump", daemon=True).start()

    def add(self, attendant: JobMonitor) -> None:
        with self._lock:
            self._attendants.append(attendant)
            self._added.set()

    def _run(self) -> None:
        while True:
            self._health.restore()
            try:
                self._turn()
            except (OSError, MemoryError):
                # The sandbox is out of descriptors or memory for now.
                time.sleep(_RETRY_S)

    def _turn(self) -> None:
        with self._lock:
            self._added.clear()
            self._attendants = [each for each in self._attendants if each.pipes or not each.job.ended]
            attendants = list(self._attendants)
        times_left_s = [s for each in attendants if (s := each.time_left_s()) is not None]
        ready = wait(
            self._added,
            *(each.child.exited for each in attendants if not each.job.ended),
            read={fd for each in attendants for fd in each.pipes},
            timeout_s=min([_HEALTH_CHECK_S, *times_left_s]),
        )
        for attendant in attendants:
            attendant.serve(ready)
            if attendant.is_over() and not attendant.job.ended:
                attendant.drain()
                attendant.finish()
