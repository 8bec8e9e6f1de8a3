"""Drives a back end as the service does, with no server in between."""

import asyncio
import contextlib
import json
import os
import secrets

from tests.support.parts import engine
from toolbay.backends.agent.channel import Channel
from toolbay.backends.base import SandboxSpec
from toolbay_agent import wire
from toolbay_agent.policy import ToolPolicy
from toolbay_agent.session_setup import Setup


def new_id():
    return secrets.token_hex(6)


class Agent:
    """A connection to one sandbox's agent."""

    def __init__(self, sandbox, channel):
        self.sandbox = sandbox
        self.channel = channel

    async def call(self, operation, **arguments):
        exchange = await self.channel.start(os.urandom(wire.ID_BYTES), operation, wire.dump(arguments))
        with contextlib.closing(exchange):
            return json.loads(await exchange.result())

    async def sh(self, command):
        """The output of a command that must succeed."""
        result = await self.call("bash", command=command)
        assert result["error"] is None, result["output"]
        return result["output"].strip()

    async def succeeds(self, command):
        return await self.sh(f"if ({command}) >/dev/null 2>&1; then echo yes; else echo no; fi") == "yes"


class Driver:
    def __init__(self, backend, instance):
        self.backend = backend
        self.instance = instance
        self._workspaces = {}
        self._channels = []

    async def spec(self, image=None, **fields):
        name = image or self.backend.default_image()
        defaults = {"session_id": "ses_test", "workspace": "/workspace", "user": None}
        limits = {"memory_mb": 512, "cpus": 1, "pids": 128, "disk_mb": 10240}
        return SandboxSpec(image_id=name and (await self.image(name)).id, **defaults | limits | fields)

    async def image(self, name):
        return await self.backend.find_image(name) or await self.backend.pull_image(name)

    async def create(self, image=None, **fields):
        sandbox, spec = new_id(), await self.spec(image, **fields)
        self._workspaces[sandbox] = spec.workspace
        await self.backend.create(sandbox, spec)
        return sandbox

    async def connect(self, sandbox):
        channel = Channel(await self.backend.connect(sandbox), patience_s=60)
        self._channels.append(channel)
        try:
            await channel.open(patience_s=60)
        except Exception as error:
            raise AssertionError(channel.diagnostics()) from error
        agent = Agent(sandbox, channel)
        workspace = self._workspaces.get(sandbox, "/workspace")
        setup = Setup(workspace=workspace, policy=ToolPolicy(roots=[workspace]))
        await agent.call("control.configure", setup=setup)
        return agent

    async def start(self, image=None, **fields):
        return await self.connect(await self.create(image, **fields))

    def inspect(self, sandbox):
        """What Docker says of a sandbox's container."""
        return engine().api.inspect_container(f"toolbay-{self.instance}-{sandbox}")

    def containers(self):
        return engine().api.containers(all=True, filters={"label": f"toolbay.instance={self.instance}"})

    async def clear(self):
        while self._channels:
            self._channels.pop().close()
        await asyncio.gather(*map(self.backend.remove, await self.backend.list_sandboxes()))


@contextlib.asynccontextmanager
async def driving(make_backend, instance=None):
    """A prepared back end of a new instance. Its sandboxes are removed at the end."""
    instance = instance or new_id()
    backend = make_backend(instance)
    try:
        await backend.prepare(print)
        driver = Driver(backend, instance)
        try:
            yield driver
        finally:
            await driver.clear()
    finally:
        await backend.close()


async def listen(agent):
    """Serve on a port in the sandbox, and return the sandbox's own address."""
    await agent.sh("python3 -m http.server 8000 >/dev/null 2>&1 & true")
    await agent.sh("until (: </dev/tcp/127.0.0.1/8000) 2>/dev/null; do sleep 0.05; done")
    return (await agent.sh("hostname -I")).split()[0]


async def reaches(agent, address):
    return await agent.succeeds(f"timeout 2 bash -c ': </dev/tcp/{address}/8000'")
