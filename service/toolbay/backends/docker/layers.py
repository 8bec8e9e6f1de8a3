"""Saves and restores what a session has changed in its container's layer."""

import contextlib
import logging
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from dataclasses import dataclass
from datetime import datetime
from operator import methodcaller

from toolbay.backends.docker import configuration, images, labels
from toolbay.backends.docker.blueprint import Blueprint, Layout
from toolbay.backends.docker.containers import Containers
from toolbay.backends.docker.engine import Engine, EngineRefusal, Json, tolerate
from toolbay.backends.docker.network import Bridge
from toolbay.backends.docker.programs import Programs
from toolbay.backends.errors import BackendUnavailable, SnapshotTooDeep, SpecRefused

logger = logging.getLogger(__name__)

MAX_LAYERS = 120
"""The engine allows 125, and a container takes two of the rest."""
CAPTURED = ["layer", "layer.json"]
"""What a captured layer adds to an entry."""
CLOCK_LAG_NS = 50_000_000
"""File times come from a clock that moves in ticks."""

_UNCLAIMED_S = 10


@dataclass
class Layers:
    _engine: Engine
    _containers: Containers
    _programs: Programs
    _bridge: Bridge
    _instance: str
    _commits: int = 0

    @contextlib.asynccontextmanager
    async def capturing(
        self, container: Json, blueprint: Blueprint, entry: str
    ) -> AsyncIterator[Callable[[], Awaitable[Blueprint]]]:
        """Yield a function that saves a container's layer to an entry, and returns that entry's blueprint.

        Pause a running container within the block, since Podman lets no helper join a paused one.
        """
        since_ns = int(datetime.fromisoformat(container["Created"]).timestamp() * 1e9) - CLOCK_LAG_NS
        helper = None

        async def capture() -> Blueprint:
            if helper and await self._programs.ask_copier(helper, since_ns=since_ns):
                return blueprint.model_copy(update={"has_layer": True})
            layout = await self._commit(container, blueprint.layout)
            return blueprint.model_copy(update={"layout": layout, "has_layer": False})

        async with contextlib.AsyncExitStack() as stack:
            try:
                helper = await self._start_helper(container, blueprint.layout, entry, stack)
            except EngineRefusal as refusal:
                # Its runtime shares no processes, or it goes by a user name that its /etc/passwd has lost.
                is_native = configuration.is_native(container["HostConfig"].get("Runtime"))
                if is_native and labels.STORAGE in container["Config"]["Labels"]:
                    raise
                logger.warning("A layer can only be committed", extra={"cause": refusal.reason})
            yield capture

    async def apply(self, container_id: str, layout: Layout, entry: str, *, syncs: bool = False) -> None:
        """Start a container in which nothing has run, and give it an entry's captured layer."""
        await self._engine.call(lambda api: api.start(container_id))
        if not await self._programs.copy(
            self._helper("layer.apply", container_id, layout, entry), syncs=syncs
        ):
            raise SpecRefused(
                "The snapshot has changes outside its volumes, which this docker.runtime can't restore."
            )

    async def size_bytes(self, container_id: str) -> int:
        """Measure a layer. It takes seconds with a storage driver that compares it with its image."""
        # The SDK's own inspection can't ask for the size.
        listed = await self._engine.call(
            lambda api: api.containers(all=True, size=True, filters={"id": container_id})
        )
        if (size := int(listed[0].get("SizeRw", 0)) if listed else -1) < 0:
            raise BackendUnavailable("The Docker engine could not measure a container.")
        return size

    async def remove_unused_images(self) -> None:
        """Remove committed images that no entry names. The engine refuses one that anything else rests on."""
        filters = {"label": f"{labels.REFIT}={self._instance}"}
        if not (listed := await self._engine.call(lambda api: api.images(filters=filters))):
            return
        in_use = await self._programs.store.work("images")
        for image in listed:
            # One that has just been committed is in no blueprint yet.
            if (
                image["Id"] not in in_use
                and not self._commits
                and image["Created"] < time.time() - _UNCLAIMED_S
            ):
                with tolerate(404, 409):
                    await self._engine.call(methodcaller("remove_image", image["Id"], noprune=True))

    async def _start_helper(
        self, container: Json, layout: Layout, entry: str, stack: contextlib.AsyncExitStack
    ) -> str:
        if not container["State"]["Running"]:
            # Its sandbox agent does nothing until it is spoken to.
            stack.push_async_callback(self._containers.kill, container["Id"])
            await self._bridge.rejoin(container)
            await self._engine.call(lambda api: api.start(container["Id"]))
        body = self._helper("layer.capture", container["Id"], layout, entry)
        helper = await stack.enter_async_context(self._programs.container(body))
        await self._engine.call(lambda api: api.start(helper))
        return helper

    def _helper(self, program: str, container_id: str, layout: Layout, entry: str) -> Json:
        body = self._programs.copier(program, layout.image, layout.env, entry, layout.runtime)
        host = body["HostConfig"]
        host["Mounts"] += configuration.empty_mounts(layout.volumes)
        # SYS_PTRACE opens the sandbox's root to it, and keeps its own closed to the sandbox.
        host |= {"PidMode": f"container:{container_id}", "CapAdd": [*host["CapAdd"], "SYS_PTRACE"]}
        return body

    async def _commit(self, container: Json, layout: Layout) -> Layout:
        base = await images.inspect_image(self._engine, container["Image"]) or {}
        if len(base.get("RootFS", {}).get("Layers") or ()) >= MAX_LAYERS:
            raise SnapshotTooDeep(
                f"The session's image and the snapshots and forks that led to it make {MAX_LAYERS} layers, "
                "which is the limit. Branch from an earlier snapshot, or move the files to a new session."
            )
        carried_bytes = layout.carried_bytes + await self.size_bytes(container["Id"])
        # A commit can overwrite a label, but drop none.
        marks = dict.fromkeys((labels.SESSION, labels.SANDBOX, labels.SNAPSHOT), "") | {
            labels.REFIT: self._instance
        }
        self._commits += 1
        try:
            image = await images.commit(self._engine, container["Id"], {"Labels": marks})
        finally:
            self._commits -= 1
        return layout.model_copy(
            update={"image": image, "image_names": [], "changes": {}, "carried_bytes": carried_bytes}
        )
