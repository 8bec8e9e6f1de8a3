"""Snapshots on a Docker engine: an image of a container's layer, and a copy of each of its volumes.

A snapshot exists while its image has the tag that is named after it. An image can't go before the containers
and the later images built on it, so one that is still needed loses that tag and is collected later.
"""

import asyncio
import contextlib
import dataclasses
import json
from collections.abc import AsyncIterator
from operator import methodcaller

from toolbay.backends.base import Description, SandboxSpec
from toolbay.backends.docker import configuration, images, inside, labels
from toolbay.backends.docker.containers import Containers, ProgramFailed
from toolbay.backends.docker.default_image import DefaultImage
from toolbay.backends.docker.engine import Engine, Json, tolerate
from toolbay.backends.docker.image_probe import Plan
from toolbay.backends.docker.upgrade import carried_bytes
from toolbay.backends.errors import BackendUnavailable, SnapshotGone, SnapshotTooDeep
from toolbay.schemas.sandboxes import SnapshotKey
from toolbay_agent import layout

MAX_LAYERS = 120
"""The engine allows 125. A container takes two of the rest, and each change of its kit one."""

_RELEASED = "-released"
_COPIER = {
    "CapAdd": ["CHOWN", "DAC_OVERRIDE", "FOWNER", "FSETID", "SETFCAP"],
    "ReadonlyRootfs": True,
    "Memory": 1024 * 1024 * 1024,
    "PidsLimit": 32,
}


@dataclasses.dataclass(frozen=True)
class Source:
    """What a new container starts from."""

    spec: SandboxSpec
    """With the snapshot's image, if it names a snapshot."""
    volumes: dict[str, str]
    """The snapshot's volume for each mount point."""
    carried_bytes: int = 0

    def adapt(self, plan: Plan) -> Plan:
        """Keep a snapshot's directories as they are. The probe saw none of its volumes, and may differ."""
        if self.spec.snapshot is None:
            return plan
        unchanged = {"home": _variables(plan.image)["HOME"], "changes": {}}
        return Plan(plan.image, plan.directories.model_copy(update=unchanged))

    def apply_to(self, body: Json) -> None:
        body["Labels"] = {labels.CARRIED: str(self.carried_bytes)}
        # These volumes start empty, since what the image has there may have been deleted.
        kept = [mount for mount in body["HostConfig"]["Mounts"] if mount["Target"] not in self.volumes]
        body["HostConfig"]["Mounts"] = kept + [_mount("", path) for path in self.volumes]


class SnapshotStore:
    def __init__(self, engine: Engine, containers: Containers, image: DefaultImage, instance: str) -> None:
        self._engine = engine
        self._containers = containers
        self._image = image
        self._instance = instance
        self._repository = images.SNAPSHOT_PREFIX + instance
        self._own = {"label": [f"{labels.INSTANCE}={instance}", labels.SNAPSHOT]}
        self._under_way: set[str] = set()
        self._collecting = asyncio.Lock()

    async def take(self, container: Json, key: SnapshotKey) -> int:
        base = await images.inspect_image(self._engine, container["Image"]) or {}
        if len(base.get("RootFS", {}).get("Layers") or ()) >= MAX_LAYERS:
            raise SnapshotTooDeep(
                f"The session's image and the snapshots and forks that led to it make {MAX_LAYERS} layers, "
                "which is the limit. Branch from an earlier snapshot, or move the files to a new session."
            )
        originals = _volumes_of(container)
        copies = {path: f"{self._repository}-{key}-{number}" for number, path in enumerate(originals)}
        config = _plain_configuration(container)
        config["Labels"] |= {
            labels.SNAPSHOT: key,
            labels.SNAPSHOT_VOLUMES: json.dumps(copies),
            labels.SNAPSHOT_BASE: str(base.get("Size", 0) - carried_bytes(container)),
        }
        self._under_way.add(key)
        try:
            async with self._paused(container) if copies else contextlib.nullcontext():
                image_id = await images.commit(self._engine, container["Id"], config, (self._repository, key))
                marks = self._marks(key) | {labels.SNAPSHOT_ORIGINAL: "yes"}
                pairs = [(originals[path], copies[path]) for path in originals]
                async with self._copier(pairs, marks) as copier:
                    volume_bytes = await self._run(copier) if copier else 0
        finally:
            self._under_way.discard(key)
        if not (made := await images.inspect_image(self._engine, image_id)):
            raise SnapshotGone
        return _own_bytes(made) + volume_bytes

    async def source(self, spec: SandboxSpec) -> Source:
        if spec.snapshot is None:
            return Source(spec, {})
        image = await self._get(spec.snapshot)
        volumes = json.loads(image["Config"]["Labels"][labels.SNAPSHOT_VOLUMES])
        return Source(dataclasses.replace(spec, image_id=image["Id"]), volumes, _own_bytes(image))

    async def describe(self, key: SnapshotKey) -> Description:
        """Describe a snapshot. The size leaves out its volumes."""
        image = await self._get(key)
        return dataclasses.replace(configuration.description(image), size_bytes=_own_bytes(image))

    async def fill(self, container_id: str, source: Source) -> None:
        """Copy the snapshot's volumes into those of a container that has never run."""
        if not (source.volumes and source.spec.snapshot):
            return
        container = await self._engine.call(lambda api: api.inspect_container(container_id))
        if container["State"]["Status"] != "created":
            return
        targets = _volumes_of(container)
        pairs = [(name, targets[path]) for path, name in source.volumes.items()]
        async with self._copier(pairs, self._marks(source.spec.snapshot)) as copier:
            # For one that was pruned, the engine has silently made an empty one. From here on none can go.
            for name in source.volumes.values():
                volume = await self._engine.call(methodcaller("inspect_volume", name))
                if labels.SNAPSHOT_ORIGINAL not in (volume["Labels"] or {}):
                    raise SnapshotGone
            await self._run(copier or "")

    async def remove(self, key: SnapshotKey) -> None:
        name = f"{self._repository}:{key}"
        with tolerate(404):
            # The engine refuses to take the last tag off an image that a container has.
            await self._engine.call(lambda api: api.tag(name, self._repository, key + _RELEASED))
            await self._engine.call(lambda api: api.remove_image(name, noprune=True))
        for volume in await self._volumes():
            if volume["Labels"][labels.SNAPSHOT] == key:
                with tolerate(404):
                    await self._engine.call(methodcaller("remove_volume", volume["Name"]))
        await self.collect()

    async def survey(self) -> set[SnapshotKey]:
        tags = (tag.partition(":") for image in await self._images() for tag in image.get("RepoTags") or ())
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
            in_use = {container["ImageID"] for container in listed}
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
        key = image["Labels"][labels.SNAPSHOT]
        # A tag other than the released one is this snapshot's own, or was put there by the operator.
        tags = {*(image.get("RepoTags") or ())} - {"<none>:<none>", f"{self._repository}:{key}{_RELEASED}"}
        return bool(tags) or key in self._under_way

    async def _images(self) -> list[Json]:
        listed = await self._engine.call(lambda api: api.images(all=True, filters=self._own))
        return [image for image in listed if image["Labels"][labels.SNAPSHOT]]

    async def _volumes(self) -> list[Json]:
        return (await self._engine.call(lambda api: api.volumes(filters=self._own)))["Volumes"] or []

    def _marks(self, key: SnapshotKey) -> dict[str, str]:
        return {labels.INSTANCE: self._instance, labels.SNAPSHOT: key}

    @contextlib.asynccontextmanager
    async def _paused(self, container: Json) -> AsyncIterator[None]:
        """Pause a container, so its layer and volumes agree. After a crash, the next connect resumes it."""
        try:
            if container["State"]["Running"]:
                with tolerate(409):
                    await self._engine.call(lambda api: api.pause(container["Id"]))
            yield
        finally:
            found = await self._engine.find(lambda api: api.inspect_container(container["Id"]))
            if found and found["State"]["Paused"]:
                await self._engine.call(lambda api: api.unpause(container["Id"]))

    @contextlib.asynccontextmanager
    async def _copier(self, pairs: list[tuple[str, str]], marks: dict[str, str]) -> AsyncIterator[str | None]:
        """Yield a container with these pairs of volumes, if any. A missing one is labelled with `marks`.

        They are mounted apart from their own paths, where a sandbox's files could stand in for its programs.
        """
        if not pairs:
            yield None
            return
        mounts = []
        for number, (original, copy) in enumerate(pairs):
            mounts.append(_mount(original, f"/mnt/from/{number}", marks) | {"ReadOnly": True})
            mounts.append(_mount(copy, f"/mnt/to/{number}", marks))
        program = await asyncio.to_thread(inside.source_of, "copy_volumes")
        image = await self._image.ensure(lambda _: None)
        command = ["/usr/bin/python3", "-I", "-S", "-c", program]
        body = configuration.hardened(image, command, "0:0", mounts, as_root=False)
        body["HostConfig"] |= _COPIER
        async with self._containers.scratch(body) as container_id:
            yield container_id

    async def _run(self, copier: str) -> int:
        request = {"sources": "/mnt/from", "targets": "/mnt/to"}
        try:
            return int(await self._containers.ask(copier, request, images.COMMIT_TIMEOUT_S))
        except (ProgramFailed, ValueError) as failure:
            raise BackendUnavailable(f"A sandbox's volumes could not be copied. {failure}") from failure


def _volumes_of(container: Json) -> dict[str, str]:
    """Map mount points to the container's writable volumes. The kit's are the read-only ones."""
    return {mount["Destination"]: mount["Name"] for mount in container["Mounts"] if mount["RW"]}


def _mount(volume: str, target: str, marks: dict[str, str] | None = None) -> Json:
    options = {"NoCopy": True, "Labels": marks or {}}
    return {"Type": "volume", "Source": volume, "Target": target, "VolumeOptions": options}


def _variables(image_or_container: Json) -> dict[str, str]:
    return dict(entry.partition("=")[::2] for entry in image_or_container["Config"]["Env"])


def _own_bytes(image: Json) -> int:
    return max(int(image.get("Size", 0)) - int(image["Config"]["Labels"][labels.SNAPSHOT_BASE]), 0)


def _plain_configuration(container: Json) -> Json:
    """Undo what was set for this container. A commit can overwrite a variable or a label, but drop none."""
    note = layout.IMAGE_ENV_VARIABLE
    originals = json.loads(_variables(container)[note]) | {note: None}
    return {
        "Entrypoint": [],
        "Env": [name if value is None else f"{name}={value}" for name, value in originals.items()],
        "Labels": dict.fromkeys((labels.SESSION, labels.SANDBOX, labels.REFIT, labels.CARRIED), ""),
    }
