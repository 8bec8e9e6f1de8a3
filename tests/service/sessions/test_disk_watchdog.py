"""When the watchdog measures and stops. A real disk can't be made to lose half of its free space."""

import asyncio
from types import SimpleNamespace

import pytest

from toolbay.backends.base import Capability
from toolbay.core.tasks import Tasks
from toolbay.core.types import now
from toolbay.schemas.sessions import Limits, SessionState
from toolbay.schemas.settings.sessions import DiskSettings
from toolbay.sessions.disk import DiskWatchdog

pytestmark = pytest.mark.anyio

MIB = 2**20


class DiskWithHiddenFiles:
    """Its free space is set by the test, and no sandbox ever shows a file."""

    capabilities = frozenset({Capability.LIMITS})

    def __init__(self):
        self.free_mb = 5000
        self.measured = []
        self._readings = 0

    async def free_bytes(self):
        self._readings += 1
        return self.free_mb * MIB

    async def used_bytes(self, sandbox):
        self.measured.append(sandbox)
        return 0

    async def settle_at(self, free_mb):
        self.free_mb, enough = free_mb, self._readings + 3
        async with asyncio.timeout(30):
            while self._readings < enough:  # noqa: ASYNC110
                await asyncio.sleep(0.02)


class BusySession:
    calls = SimpleNamespace(is_busy=True)

    def __init__(self, id_, disk_mb):
        self.id = id_
        spec = SimpleNamespace(limits=Limits(disk_mb=disk_mb))
        self.record = SimpleNamespace(state=SessionState.RUNNING, sandbox=id_, spec=spec, active_at=now())
        self.reasons = []

    async def stop(self, reason, actor):
        self.reasons.append(reason)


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
