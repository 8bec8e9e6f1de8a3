import asyncio

import pytest

from tests.support.parts import need_backend
from toolbay.backends.agent.channel import ChannelClosed
from toolbay.backends.agent.link import Link, ask
from toolbay.backends.base import SandboxSpec
from toolbay.backends.local import LocalBackend
from toolbay.core.cluster import session_moved
from toolbay_agent.raw import control
from toolbay_agent.session_setup import Setup

pytestmark = [pytest.mark.anyio, pytest.mark.e2e]


@pytest.fixture
async def local(tmp_path):
    """A back end with the sandbox `a`."""
    need_backend("local")
    backend = LocalBackend("test", tmp_path / "local")
    await backend.prepare(print)
    limits = {"memory_mb": 64, "cpus": 1, "pids": 64, "disk_mb": 64}
    await backend.create(
        "a", SandboxSpec(session_id=None, image_id=None, workspace="/w", user=None, **limits)
    )
    yield backend
    await backend.close()


class Owner:
    is_held = True

    def require_owned(self):
        if not self.is_held:
            raise session_moved()

    def setup(self):
        return Setup()

    async def connected(self, *_):
        pass


async def test_a_caller_that_comes_just_as_the_connection_is_made_gets_it(local):
    late = []

    class Crowded(Owner):
        async def connected(self, *_):
            # This task's first step falls after the attempt's end and before its callbacks.
            late.append(asyncio.create_task(link.channel()))

    link = Link(local, "a", Crowded(), patience_s=60)
    try:
        assert await link.channel() is await late[0]
    finally:
        await link.close()


async def test_a_channel_from_the_pool_falls_silent_once_its_session_has_moved(local):
    pooled, link = Link(local, "a", Owner(), patience_s=60), Link(local, "a", owner := Owner(), patience_s=60)
    try:
        channel = await pooled.channel()
        await link.adopt(pooled)
        assert link.ready is channel
        owner.is_held = False
        with pytest.raises(ChannelClosed):
            await ask(channel, control.ACTIVITY, control.NoArguments(), 60)
    finally:
        await pooled.close()
