"""When the watchdog measures and stops. A real disk can't be made to lose half of its free space."""

import asyncio
from types import SimpleNamespace

import pytest

from toolbay.backends.base import Capability
from toolbay.core.errors import Code, Problem
from toolbay.core.tasks import Tasks
from toolbay.core.types import now
from toolbay.schemas.sessions import Limits, SessionState
from toolbay.schemas.settings.sessions import DiskSettings
from toolbay.sessions import disk as watchdog
from toolbay.sessions.disk import DiskWatchdog

pytestmark = pytest.mark.anyio

MIB = 2**20


class DiskWithHiddenFiles:
    """Its free space is set by the test, and no sandbox shows a file unless the test says so."""

    capabilities = frozenset({Capability.LIMITS})

    def __init__(self):
        self.free_mb = 5000
        self.used_mb = 0
        self.measured = []
        self._readings = 0

    async def free_bytes(self):
        self._readings += 1
        return self.free_mb * MIB

    async def used_bytes(self, sandbox):
        self.measured.append(sandbox)
        return self.used_mb * MIB

    async def settle_at(self, free_mb):
        self.free_mb, enough = free_mb, self._readings + 3
        async with asyncio.timeout(30):
            while self._readings < enough:  # noqa: ASYNC110
                await asyncio.sleep(0.02)

    async def grow_to(self, used_mb):
        """Wait until two measurements have found this size."""
        self.free_mb -= max(used_mb - self.used_mb, 0)
        self.used_mb, enough = used_mb, len(self.measured) + 3
        async with asyncio.timeout(30):
            while len(self.measured) < enough:  # noqa: ASYNC110
                await asyncio.sleep(0.02)


class BusySession:
    """Its sandbox agent never answers."""

    calls = SimpleNamespace(is_busy=True)
    link = SimpleNamespace(ready=None, reconfigure=lambda: None)
    disk_full_bytes = None
    disk_refuses_commands = False

    def __init__(self, id_, disk_mb):
        self.id = id_
        spec = SimpleNamespace(limits=Limits(disk_mb=disk_mb))
        self.record = SimpleNamespace(state=SessionState.RUNNING, sandbox=id_, spec=spec, active_at=now())
        self.reasons = []

    async def stop(self, reason, actor):
        self.reasons.append(reason)

    async def ask(self, operation, arguments):
        raise Problem(Code.SESSION_NOT_READY, "No answer.")


@pytest.fixture
async def watch():
    tasks = Tasks()

    async def start(*sessions, **settings):
        disk = DiskWithHiddenFiles()
        live = {session.id: session for session in sessions}
        await DiskWatchdog(DiskSettings(interval_s=0.1, **settings), disk, live, tasks).start()
        return disk

    yield start
    await tasks.close()


async def test_a_session_is_measured_only_once_the_host_has_lost_enough_to_pass_its_limit(watch):
    disk = await watch(BusySession("small", 100), BusySession("large", 1000))
    await disk.settle_at(4940)
    await disk.settle_at(5000)
    assert disk.measured == []
    await disk.settle_at(4940)
    assert disk.measured == ["small"]


async def test_a_session_at_work_is_measured_now_and_then_though_free_space_stays_level(watch):
    disk = await watch(BusySession("one", 100), rescan_interval_s=0.1)
    await disk.settle_at(5000)
    assert "one" in disk.measured


async def test_whoever_may_be_writing_is_stopped_when_the_space_below_the_floor_halves(watch):
    disk = await watch(session := BusySession("one", 100_000))
    await disk.settle_at(1000)
    await disk.settle_at(600)
    assert session.reasons == []
    await disk.settle_at(400)
    (reason,) = session.reasons
    assert "almost out of disk space" in reason


async def test_growth_past_the_limit_ends_in_refused_commands_until_the_files_are_deleted(watch):
    disk = await watch(session := BusySession("one", 100), rescan_interval_s=0.1)

    async def verdict_at(used_mb):
        await disk.grow_to(used_mb)
        return session.disk_full_bytes, len(session.reasons), session.disk_refuses_commands

    assert await verdict_at(150) == (150 * MIB, 0, False)
    assert await verdict_at(155) == (155 * MIB, 0, False)
    assert await verdict_at(160) == (160 * MIB, 1, False)
    assert await verdict_at(170) == (170 * MIB, 2, True)
    assert await verdict_at(120) == (120 * MIB, 2, True)
    assert await verdict_at(90) == (None, 2, False)


async def test_measurements_wait_for_their_budget_except_below_the_floor(watch, monkeypatch):
    monkeypatch.setattr(watchdog, "_OVERHEAD_S", 1000)
    sessions = [BusySession(name, 100) for name in "abc"]
    disk = await watch(*sessions, measurements_at_once=1)
    await disk.settle_at(4000)
    assert len(disk.measured) == 1
    await disk.settle_at(1000)
    assert set(disk.measured[1:]) == set("abc")
