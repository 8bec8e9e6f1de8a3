"""Gives a stopped sandbox the current kit.

A container's mounts and entrypoint are fixed for life, so its files are committed to an image, from which a
successor is made with the same volumes. The old container goes only once the successor exists, and whoever
next looks for the sandbox finishes what a crash left undone.
"""

import logging
from operator import methodcaller

from toolbay.backends.docker import labels
from toolbay.backends.docker.containers import Containers
from toolbay.backends.docker.engine import Engine, EngineRefusal, Json, tolerate
from toolbay.backends.docker.images import commit, inspect_image
from toolbay.backends.docker.kit import Kit
from toolbay.schemas.sandboxes import SandboxId

logger = logging.getLogger(__name__)


def carried_bytes(container: Json) -> int:
    """Return how much of a sandbox's files has moved into its image, where the engine no longer counts it."""
    return int(container["Config"]["Labels"].get(labels.CARRIED, 0))


class KitUpgrade:
    def __init__(self, engine: Engine, containers: Containers, kit: Kit, instance: str) -> None:
        self._engine = engine
        self._containers = containers
        self._kit = kit
        self._instance = instance
        self._under_way = 0

    def is_due(self, container: Json) -> bool:
        return not {*self._kit.volumes.values()} <= {mount.get("Name") for mount in container["Mounts"]}

    async def replace(self, sandbox: SandboxId, old: Json) -> None:
        """Replace the container. If the engine refuses, say for lack of space, the old kit stays."""
        self._under_way += 1
        try:
            # One that a crash left behind may be older than the files.
            await self._containers.remove_successor(sandbox)
            # The image of a sandbox that came from a snapshot is not that snapshot's.
            image_labels = {labels.REFIT: self._instance, labels.SNAPSHOT: ""}
            body = await self._successor(old, await commit(self._engine, old["Id"], {"Labels": image_labels}))
            await self._containers.create_successor(sandbox, body)
            await self._kit.restore()
        except EngineRefusal as refusal:
            logger.warning(
                "A sandbox keeps its older agent", extra={"sandbox": sandbox, "cause": refusal.reason}
            )
            return
        finally:
            self._under_way -= 1
        await self._containers.remove(old["Id"], volumes=False)

    async def remove_unused_images(self) -> None:
        """Remove upgrade images. The engine refuses one that a container or a later image depends on."""
        filters = {"label": f"{labels.REFIT}={self._instance}"}
        for image in await self._engine.call(lambda api: api.images(filters=filters)):
            if not self._under_way:
                with tolerate(404, 409):
                    await self._engine.call(methodcaller("remove_image", image["Id"], noprune=True))

    async def _successor(self, old: Json, image_id: str) -> Json:
        host = old["HostConfig"] | {"Mounts": self._kit.mounts(), "VolumesFrom": [old["Id"]]}
        before, after = [await inspect_image(self._engine, image) or {} for image in (old["Image"], image_id)]
        carried = carried_bytes(old) + max(after.get("Size", 0) - before.get("Size", 0), 0)
        config: Json = old["Config"] | {"Labels": old["Config"]["Labels"] | {labels.CARRIED: str(carried)}}
        return config | {"Image": image_id, "Entrypoint": self._kit.agent, "Cmd": [], "HostConfig": host}
