"""The one thread that monitors every job for which no call is waiting."""

import threading
import time

from toolbay_agent import thread_gate
from toolbay_agent.poller import Flag, wait
from toolbay_agent.processes.health import Health
from toolbay_agent.processes.job import JobMonitor

_RETRY_S = 0.05
_HEALTH_CHECK_S = 5.0
"""A job may change the agent's limits at any time, even so that it can't read its next call."""


class Pump:
    def __init__(self, health: Health) -> None:
        """Start the thread. Raises RuntimeError at the process limit."""
        self._health = health
        self._lock = threading.Lock()
        self._monitors: list[JobMonitor] = []
        self._added = Flag()
        threading.Thread(target=self._run, name="pump", daemon=True).start()

    def add(self, monitor: JobMonitor) -> None:
        with self._lock:
            self._monitors.append(monitor)
            self._added.set()

    @thread_gate.working()
    def _run(self) -> None:
        while True:
            self._health.restore()
            try:
                self._step()
            except (OSError, MemoryError):
                # The sandbox is out of descriptors or memory for now.
                time.sleep(_RETRY_S)

    def _step(self) -> None:
        with self._lock:
            self._added.clear()
            self._monitors = [each for each in self._monitors if each.pipes or not each.job.ended]
            monitors = list(self._monitors)
        times_left_s = [s for each in monitors if (s := each.time_left_s()) is not None]
        ready = wait(
            self._added,
            *(each.child.exited for each in monitors if not each.job.ended),
            read={fd for each in monitors for fd in each.pipes},
            timeout_s=min([_HEALTH_CHECK_S, *times_left_s]) if monitors else None,
        )
        for monitor in monitors:
            monitor.serve(ready)
            if monitor.is_over() and not monitor.job.ended:
                monitor.drain()
                monitor.finish()
