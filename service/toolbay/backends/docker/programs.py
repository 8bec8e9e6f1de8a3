"""Runs one of the programs of `inside` in a scratch container."""

import contextlib
import json
from collections.abc import AsyncIterator
from dataclasses import dataclass
from typing import Any

from toolbay.backends.docker import configuration
from toolbay.backends.docker.containers import Containers, ProgramFailed
from toolbay.backends.docker.default_image import DefaultImage
from toolbay.backends.docker.engine import Json
from toolbay.backends.docker.images import COPY_TIMEOUT_S
from toolbay.backends.docker.inside import FILES_DIR
from toolbay.backends.docker.kit import Kit
from toolbay.backends.docker.store import Store
from toolbay.backends.errors import BackendUnavailable


@dataclass(frozen=True)
class Programs:
    containers: Containers
    default_image: DefaultImage
    kit: Kit
    store: Store

    def as_user(
        self, program: str, image: str, env: list[str], user: str | None, runtime: str | None
    ) -> Json:
        """Configure a program that looks at an image as a session's user would."""
        # Whether the user is root is not known yet. Any other drops the capabilities when it starts.
        body = configuration.hardened(image, self.kit.program(program), user, self.kit.mounts(), as_root=True)
        body["HostConfig"] |= {"Memory": 256 * 1024 * 1024, "PidsLimit": 128, "Runtime": runtime}
        return body | {"Env": env}

    def copier(self, program: str, image: str, env: list[str], entry: str, runtime: str | None) -> Json:
        """Configure a program that runs as root, and sees one entry of the store."""
        mounts = [*self.kit.mounts(), self.store.mount(entry, FILES_DIR)]
        body = configuration.copier(image, self.kit.program(program), mounts)
        body["HostConfig"]["Runtime"] = runtime
        return body | {"Env": env}

    @contextlib.asynccontextmanager
    async def container(self, body: Json) -> AsyncIterator[str]:
        async with self.containers.scratch(body) as container_id:
            await self.kit.restore()
            yield container_id

    async def run(self, body: Json, timeout_s: float, **arguments: object) -> Any:
        """Return a program's result. Raises ProgramFailed."""
        async with self.container(body) as container_id:
            return json.loads(await self.containers.ask(container_id, arguments, timeout_s))

    async def copy(self, body: Json, **arguments: object) -> Any:
        async with self.container(body) as container_id:
            return await self.ask_copier(container_id, **arguments)

    async def ask_copier(self, container_id: str, **arguments: object) -> Any:
        try:
            return json.loads(await self.containers.ask(container_id, arguments, COPY_TIMEOUT_S))
        except ProgramFailed as failure:
            raise BackendUnavailable(
                f"A sandbox's files could not be copied or measured. {failure}"
            ) from failure

    async def import_volumes(self, names: list[str], entry: str) -> None:
        """Copy volumes of the engine, as version 0.1 made them, to an entry's numbered directories."""
        if names:
            body = self.copier("volumes.seed", await self._default_image_id(), [], entry, None)
            await self.copy(body, sources=_mount_all(body, names), changes={})

    async def measure_volumes(self, names: list[str]) -> int:
        if not names:
            return 0
        body = configuration.copier(
            await self._default_image_id(), self.kit.program("volumes.measure"), self.kit.mounts()
        )
        return int(await self.copy(body, sources=_mount_all(body, names)))

    async def _default_image_id(self) -> str:
        return str((await self.default_image.ensure(lambda _: None))["Id"])


def _mount_all(body: Json, volumes: list[str]) -> list[str]:
    """Mount volumes apart from their own paths, where a sandbox's files could stand in for programs."""
    paths = [f"/mnt/{number}" for number in range(len(volumes))]
    for name, path in zip(volumes, paths, strict=True):
        body["HostConfig"]["Mounts"].append(configuration.volume(name, path) | {"ReadOnly": True})
    return paths
