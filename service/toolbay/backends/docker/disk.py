"""Measures disk space through the engine, so that no sandbox has a say and a remote engine works."""

import asyncio
import contextlib

import docker

from toolbay.backends.docker import configuration, inside
from toolbay.backends.docker.attach import Attachment
from toolbay.backends.docker.containers import Containers, ProgramFailed
from toolbay.backends.docker.default_image import DefaultImage
from toolbay.backends.docker.engine import CALL_TIMEOUT_S, Engine, Json
from toolbay.backends.docker.kit import Kit
from toolbay.backends.docker.upgrade import carried_bytes
from toolbay.backends.errors import BackendUnavailable

# The root shows the disk of the layers, and /etc/hostname that of the engine's own directory.
_GAUGE = "while read -r _; do echo $(stat -f -c '%a %S' / /etc/hostname); done"
_GAUGE_LABEL = "toolbay.gauge"
"""Its value is the instance. The instance's own label is for sandboxes and what prepares them."""
_GAUGE_TIMEOUT_S = 10
_HELPER_LIMITS = {"Memory": 256 * 1024 * 1024, "PidsLimit": 32}


class FreeSpace:
    """Reads free space, which the engine's API does not give, from a tiny container that stays up.

    It ends with its attachment, however the service ends, and the engine then removes it.
    """

    def __init__(self, engine: Engine, containers: Containers, image: DefaultImage, instance: str) -> None:
        self._engine = engine
        self._containers = containers
        self._image = image
        self._instance = instance
        self._attachment: Attachment | None = None
        self._lock = asyncio.Lock()

    async def free_bytes(self) -> int:
        async with self._lock:
            self._attachment = self._attachment or await self._start()
            try:
                blocks, size, own_blocks, own_size = map(int, (await _next_line(self._attachment)).split())
            except (ValueError, TimeoutError):
                self.close()
                raise BackendUnavailable("The container that measures free space gave no answer.") from None
            return min(blocks * size, own_blocks * own_size)

    def close(self) -> None:
        if self._attachment:
            self._attachment.close()
            self._attachment = None

    async def _start(self) -> Attachment:
        cluster = self._containers.cluster
        name = f"toolbay-gauge-{self._instance}" + (f"-{cluster.id}" if cluster.is_shared else "")
        image = await self._image.ensure(lambda _: None)
        body = configuration.hardened(image, ["/bin/sh", "-c", _GAUGE], None, [], as_root=False)
        body |= {"StdinOnce": True, "Labels": {_GAUGE_LABEL: self._instance}}
        body["HostConfig"] |= _HELPER_LIMITS | {"AutoRemove": True}
        await self._containers.remove(name)
        try:
            await self._engine.call(lambda api: api.create_container_from_config(body, name))  # type: ignore[no-untyped-call]
            return await self._containers.join(name)
        except BaseException:
            with contextlib.suppress(BackendUnavailable):
                await self._containers.remove(name)
            raise


class DiskUsage:
    """Measures what a container has written."""

    def __init__(self, engine: Engine, containers: Containers, image: DefaultImage, kit: Kit) -> None:
        self._engine = engine
        self._containers = containers
        self._image = image
        self._kit = kit

    async def used_bytes(self, container: Json) -> int:
        """Measure a container. Takes seconds if the storage driver diffs it against its image."""
        has_layer = not container["HostConfig"]["ReadonlyRootfs"]
        return (await self._layer(container) if has_layer else 0) + await self._volumes(container)

    async def _layer(self, container: Json) -> int:
        def listed(api: docker.APIClient) -> Json:
            # The SDK's own inspection can't ask for the size.
            filters: Json = {"id": container["Id"]}
            return next(iter(api.containers(all=True, size=True, filters=filters)), {"SizeRw": -1})

        size = int((await self._engine.call(listed)).get("SizeRw", 0))
        if size < 0:
            raise BackendUnavailable("The Docker engine could not measure a container.")
        return size + carried_bytes(container)

    async def _volumes(self, container: Json) -> int:
        """Measure its volumes from a twin container, since the engine only measures all volumes at once."""
        request = {
            key: [mount["Destination"] for mount in container["Mounts"] if mount["RW"] is writable]
            for key, writable in (("mounts", True), ("others", False))
        }
        if not request["mounts"]:
            return 0
        image = await self._image.ensure(lambda _: None)
        command = [*self._kit.python, "-c", await asyncio.to_thread(inside.source_of, "measure_volumes")]
        twin = configuration.hardened(image, command, "0:0", self._kit.mounts(), as_root=False)
        twin["HostConfig"] |= _HELPER_LIMITS | {
            "VolumesFrom": [f"{container['Id']}:ro"],
            "CapAdd": ["DAC_OVERRIDE"],
            "ReadonlyRootfs": True,
            "Runtime": container["HostConfig"]["Runtime"],
        }
        async with self._containers.scratch(twin) as twin_id:
            await self._kit.restore()
            try:
                return int(await self._containers.ask(twin_id, request, CALL_TIMEOUT_S))
            except (ProgramFailed, ValueError) as failure:
                raise BackendUnavailable(f"A sandbox's volumes could not be measured. {failure}") from failure


async def _next_line(attachment: Attachment) -> bytes:
    attachment.write(b"\n")
    line = b""
    async with asyncio.timeout(_GAUGE_TIMEOUT_S):
        while not line.endswith(b"\n") and (data := await attachment.read()):
            line += data
    return line
