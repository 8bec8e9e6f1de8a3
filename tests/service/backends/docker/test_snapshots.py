"""Snapshots at the edges of what the engine does."""

import asyncio
import json
import os

import pytest

from tests.service.backends.driving import new_id
from tests.support.images import busybox_image
from tests.support.parts import engine
from toolbay.backends.agent.link import Link
from toolbay.backends.docker.kit import Kit
from toolbay_agent import wire
from toolbay_agent.session_setup import Setup

pytestmark = [pytest.mark.anyio, pytest.mark.e2e]


async def test_snapshots_and_changes_of_kit_can_follow_each_other(docker, monkeypatch):
    backend, early, late = docker.backend, new_id(), new_id()
    first = await docker.start(busybox_image())
    await first.sh("head -c 1048576 /dev/urandom > f; chmod 500 .")
    await backend.snapshot(first.sandbox, early)
    with monkeypatch.context() as patch:
        patch.setattr(Kit, "is_in", lambda *_: False)
        await backend.stop(sandbox := await docker.create(snapshot=early))
        refitted = await docker.connect(sandbox)
    assert await backend.snapshot(refitted.sandbox, late) >> 20 == 1
    await docker.clear()
    await backend.remove_snapshot(early)
    await backend.prune()

    assert await (await docker.start(snapshot=late)).sh("wc -c < f; stat -c %a .") == "1048576\n500"
    await docker.clear()
    await backend.remove_snapshot(late)
    await backend.prune()
    assert engine().api.images(all=True, filters={"label": f"toolbay.instance={docker.instance}"}) == []


async def test_a_snapshot_holds_the_volumes_of_a_read_only_root_and_outlasts_that_setting(drive):
    key = new_id()
    async with drive("docker", read_only_root=True) as strict:
        first = await strict.start(busybox_image(), user="1000")
        await first.sh("echo a > f; echo b > ~/f; echo c > /tmp/f; export V=d")
        await strict.backend.snapshot(first.sandbox, key)
        async with drive("docker", strict.instance) as lax:
            for driver in (strict, lax):
                later = await driver.start(snapshot=key, user="1000")
                assert await later.sh("cat f ~/f /tmp/f; touch new; echo $V") == "a\nb\nc\nd"
            await lax.backend.remove_snapshot(key)


class Owner:
    def setup(self):
        return Setup(workspace="/workspace")

    def require_owned(self):
        pass

    async def connected(self, *_):
        pass


async def test_a_pause_longer_than_the_patience_ends_no_call_and_holds_back_new_ones(docker):
    sandbox = await docker.create(busybox_image())
    container = docker.inspect(sandbox)["Id"]
    link = Link(docker.backend, sandbox, Owner(), patience_s=30)
    channel = await link.channel()
    async with link.paused():
        await asyncio.to_thread(engine().api.pause, container)
        # The watchdog is armed already, for a fifth of the old patience.
        channel._watchdog.cancel()
        channel._watchdog, channel.patience_s = None, 0.1
        call = await channel.start(os.urandom(16), "bash", wire.dump({"command": "echo done"}))
        waiting = asyncio.create_task(link.channel())
        await asyncio.sleep(0.5)
        channel.patience_s = 30
        await asyncio.sleep(0.1)
        assert not waiting.done()
        await asyncio.to_thread(engine().api.unpause, container)
    assert json.loads(await call.result())["output"] == "done\n"
    assert await waiting is channel
    await link.close()
