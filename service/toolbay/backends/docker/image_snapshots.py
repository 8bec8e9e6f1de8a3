"""The snapshots that version 0.1 took: an image of a container's layer, and a copy of each of its volumes.

One exists while its image has the tag that is named after it. An image can't go before the containers and the
later images that rest on it, so one that is still needed gives up that tag and is collected later.
"""

import asyncio
import dataclasses
import json
from operator import methodcaller

from toolbay.backends.base import Description, SandboxSpec
from toolbay.backends.docker import configuration, images, labels
from toolbay.backends.docker.blueprint import Layout
from toolbay.backends.docker.engine import Engine, Json, tolerate
from toolbay.backends.docker.programs import Programs
from toolbay.backends.docker.templates import Templates
from toolbay.backends.errors import SnapshotGone
from toolbay.schemas.sandboxes import SnapshotKey

_RELEASED = "-released"


class ImageSnapshots:
    def __init__(self, engine: Engine, programs: Programs, templates: Templates, instance: str) -> None:
        self._engine = engine
        self._programs = programs
        self._templates = templates
        self._instance = instance
        self._repository = images.SNAPSHOT_PREFIX + instance
        self._own = {"label": [f"{labels.INSTANCE}={instance}", labels.SNAPSHOT]}
        self._collecting = asyncio.Lock()

    async def template(self, key: SnapshotKey, spec: SandboxSpec) -> tuple[str, Layout]:
        """Return a template of the snapshot's image, with a copy of its volumes."""
        image, entry = await self._get(key), f"templates/{key}"

        async def make() -> Layout:
            volumes = json.loads(image["Config"]["Labels"][labels.SNAPSHOT_VOLUMES])
            for name in volumes.values():
                volume = await self._engine.find(methodcaller("inspect_volume", name))
                if not (volume and labels.SNAPSHOT_ORIGINAL in (volume["Labels"] or {})):
                    raise SnapshotGone
            await self._programs.import_volumes(list(volumes.values()), entry)
            layout = await self._templates.probe(image, spec.user, spec.workspace, list(volumes))
            # Its directories stay as they are. The probe, which saw none of its volumes, may differ.
            home = dict(variable.partition("=")[::2] for variable in image["Config"]["Env"])["HOME"]
            as_it_was = {"env": configuration.environment(image, home), "changes": {}, "image_names": []}
            return layout.model_copy(update=as_it_was | {"carried_bytes": _own_bytes(image)})

        return entry, await self._templates.remembered(entry, make)

    async def describe(self, key: SnapshotKey) -> Description:
        """Describe a snapshot. Its size leaves out its volumes."""
        image = await self._get(key)
        return dataclasses.replace(configuration.description(image), size_bytes=_own_bytes(image))

    async def remove(self, key: SnapshotKey) -> None:
        name = f"{self._repository}:{key}"
        if await images.inspect_image(self._engine, name):
            with tolerate(404):
                # The engine refuses to take the last tag off an image that a container has.
                await self._engine.call(lambda api: api.tag(name, self._repository, key + _RELEASED))
                await self._engine.call(lambda api: api.remove_image(name, noprune=True))
        for volume in await self._volumes():
            if volume["Labels"][labels.SNAPSHOT] == key:
                with tolerate(404):
                    await self._engine.call(methodcaller("remove_volume", volume["Name"]))
        await self._programs.store.remove(f"templates/{key}")

    async def keys(self) -> set[SnapshotKey]:
        tags = (tag.partition(":") for image in await self._images() for tag in images.tags_of(image))
        keys = {tag for name, _, tag in tags if name == self._repository and not tag.endswith(_RELEASED)}
        keys.update(volume["Labels"][labels.SNAPSHOT] for volume in await self._volumes())
        return set(map(SnapshotKey, keys))

    async def collect(self) -> None:
        """Remove the images of removed snapshots, except those that something still depends on."""
        async with self._collecting:
            if not (unwanted := [image for image in await self._images() if not self._is_kept(image)]):
                return
            filters = {"label": f"{labels.INSTANCE}={self._instance}"}
            listed = await self._engine.call(lambda api: api.containers(all=True, filters=filters))
            parents = {image["Id"]: image.get("ParentId") for image in unwanted}
            in_use = {container["ImageID"] for container in listed} | {
                *await self._programs.store.work("images")
            }
            tried: set[str] = set()
            while leaves := parents.keys() - parents.values() - in_use - tried:
                tried |= leaves
                for leaf in leaves:
                    # Left to prune, the engine would go on to an untagged image that is not Toolbay's.
                    with tolerate(404, 409):
                        await self._engine.call(methodcaller("remove_image", leaf, noprune=True))
                        del parents[leaf]

    async def _get(self, key: SnapshotKey) -> Json:
        if not (image := await images.inspect_image(self._engine, f"{self._repository}:{key}")):
            raise SnapshotGone
        return image

    def _is_kept(self, image: Json) -> bool:
        # A tag other than the released one is this snapshot's own, or was put there by the operator.
        return bool(
            images.tags_of(image) - {f"{self._repository}:{image['Labels'][labels.SNAPSHOT]}{_RELEASED}"}
        )

    async def _images(self) -> list[Json]:
        listed = await self._engine.call(lambda api: api.images(all=True, filters=self._own))
        return [image for image in listed if image["Labels"][labels.SNAPSHOT]]

    async def _volumes(self) -> list[Json]:
        # One filter only: Podman lists the volumes that match any of several.
        filters = {"label": f"{labels.INSTANCE}={self._instance}"}
        listed = (await self._engine.call(lambda api: api.volumes(filters=filters)))["Volumes"] or []
        return [volume for volume in listed if labels.SNAPSHOT in volume["Labels"]]


def _own_bytes(image: Json) -> int:
    return max(int(image.get("Size", 0)) - int(image["Config"]["Labels"][labels.SNAPSHOT_BASE]), 0)
