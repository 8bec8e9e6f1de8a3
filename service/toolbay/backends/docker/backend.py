"""The life of a sandbox on a Docker engine."""

import contextlib

from toolbay.backends.base import (
    Capability,
    Connection,
    Description,
    Image,
    Progress,
    SandboxSpec,
    SandboxState,
)
from toolbay.backends.docker import configuration, images, labels
from toolbay.backends.docker.configuration import Abilities
from toolbay.backends.docker.containers import Containers
from toolbay.backends.docker.default_image import DefaultImage
from toolbay.backends.docker.disk import DiskUsage, FreeSpace
from toolbay.backends.docker.engine import CALL_TIMEOUT_S, Engine, EngineRefusal, Json, tolerate
from toolbay.backends.docker.image_probe import ImageProbe, Plan, image_removed
from toolbay.backends.docker.kit import Kit
from toolbay.backends.docker.network import Bridge
from toolbay.backends.docker.provisional import ProvisionalMarks
from toolbay.backends.docker.snapshots import SnapshotStore
from toolbay.backends.docker.upgrade import KitUpgrade
from toolbay.backends.errors import BackendUnavailable, SandboxGone, SpecRefused
from toolbay.core.cluster import Cluster, new_replica_id
from toolbay.schemas.sandboxes import Host, RegistryLogin, SandboxId, SnapshotKey
from toolbay.schemas.settings.backends import DockerSettings

_QUOTA_DRIVERS = ("btrfs", "devicemapper", "overlay2", "zfs")
_UNENFORCED = {"MemoryLimit": "memory", "CpuCfsQuota": "CPU", "PidsLimit": "process"}


class DockerBackend:
    """The Backend for a Docker engine."""

    name = "docker"
    capabilities = frozenset(Capability) - {Capability.HARD_DISK_LIMIT}

    _abilities: Abilities

    def __init__(self, instance: str, settings: DockerSettings, cluster: Cluster | None = None) -> None:
        self._settings = settings
        self._engine = Engine(settings)
        self._containers = Containers(self._engine, instance, cluster or Cluster(new_replica_id()))
        self._bridge = Bridge(self._engine, instance)
        self._image = DefaultImage(self._engine, settings.base_image)
        self._kit = Kit(self._engine, self._containers, self._image, instance)
        self._probe = ImageProbe(self._engine, self._containers, self._kit, settings.runtime)
        self._free_space = FreeSpace(self._engine, self._containers, self._image, instance)
        self._disk_usage = DiskUsage(self._engine, self._containers, self._image, self._kit)
        self._upgrade = KitUpgrade(self._engine, self._containers, self._kit, instance)
        self._snapshots = SnapshotStore(self._engine, self._containers, self._image, instance)
        self._marks = ProvisionalMarks(self._engine, instance)
        self._prepared = False

    async def prepare(self, progress: Progress) -> Host:
        info = await self._engine.call(lambda api: api.info())
        self._check_runtime(info)
        for flag, resource in _UNENFORCED.items():
            if info.get(flag) is False:
                progress(f"Warning: this engine's host does not enforce {resource} limits")
        await self._containers.remove_scratch()
        await self._kit.prepare(progress)
        self._abilities = Abilities(
            cpus=info["NCPU"],
            limits_cpus=info.get("CpuCfsQuota") is not False,
            limits_disk=info["Driver"] in _QUOTA_DRIVERS and await self._accepts_quota(progress),
        )
        if self._abilities.limits_disk and not self._settings.read_only_root:
            self.capabilities |= {Capability.HARD_DISK_LIMIT}
        self._prepared = True
        return Host(cpus=info["NCPU"], memory_mb=info["MemTotal"] // 2**20)

    async def check(self) -> None:
        await self._engine.ping()

    def default_image(self) -> str:
        return self._image.name

    async def find_image(self, name: str) -> Image | None:
        return await images.find_image(self._engine, name)

    async def pull_image(self, name: str, login: RegistryLogin | None = None) -> Image:
        # No registry has the default image: after a prune it is built again.
        if name == self._image.name:
            await self._image.ensure(lambda _: None)
            if built := await self.find_image(name):
                return built
        return await images.pull_image(self._engine, name, login)

    async def remove_image(self, name: str) -> None:
        if images.parse_name(name):
            with tolerate(404, 409):
                await self._engine.call(lambda api: api.remove_image(name))

    async def runs_as_root(self, spec: SandboxSpec) -> bool:
        source = await self._snapshots.source(spec)
        return (await self._probe.get(source.spec)).directories.uid == 0

    async def create(self, sandbox: SandboxId, spec: SandboxSpec) -> None:
        source = await self._snapshots.source(spec)
        plan = source.adapt(await self._probe.get(source.spec))
        source.apply_to(body := self._configure(spec, plan))
        body["Labels"] |= {labels.WORKSPACE: spec.workspace, labels.IMAGE: spec.image_id or ""}
        if spec.network == "bridge":
            await self._bridge.ensure()
        # A label can't be taken off, so one that the image carries is blanked.
        inherited = labels.SESSION in ((plan.image.get("Config") or {}).get("Labels") or {})
        try:
            container_id = await self._containers.create(
                sandbox, body, spec.session_id or ("" if inherited else None)
            )
        except EngineRefusal as refusal:
            if refusal.status == 400:
                raise SpecRefused(f"The engine refuses this sandbox: {refusal.reason}") from refusal
            if refusal.status == 404 and not await self.find_image(plan.image["Id"]):
                raise image_removed(spec) from refusal
            raise
        # Until its first start it is provisional without a mark, also if this is never reached.
        await self._marks.add(sandbox)
        await self._kit.restore()
        if plan.directories.changes:
            await self._make_directories(container_id, plan)
        await self._snapshots.fill(container_id, source)

    async def confirm(self, name: str) -> None:
        await self._marks.remove(name)

    async def list_provisional(self) -> set[str]:
        return await self._containers.never_started() | await self._marks.names()

    async def describe(self, sandbox: SandboxId) -> Description:
        return configuration.description(await self._get(sandbox))

    async def describe_snapshot(self, key: SnapshotKey) -> Description:
        return await self._snapshots.describe(key)

    async def connect(self, sandbox: SandboxId) -> Connection:
        container = await self._get(sandbox)
        if not container["State"]["Running"] and self._upgrade.is_due(container):
            await self._upgrade.replace(sandbox, container)
            container = await self._get(sandbox)
        state = container["State"]
        try:
            if state["Paused"]:
                await self._engine.call(lambda api: api.unpause(container["Id"]))
            if not state["Running"]:
                await self._bridge.rejoin(container)
            return await self._containers.join(container["Id"])
        except EngineRefusal:
            # A 404 may as well be about the container's network. Only an inspection tells that it is gone.
            await self._get(sandbox)
            raise

    async def resize(self, sandbox: SandboxId, spec: SandboxSpec) -> None:
        limits = configuration.limits(spec, self._abilities)
        limits.pop("StorageOpt", None)
        await self._containers.update(sandbox, limits)

    async def stop(self, sandbox: SandboxId) -> None:
        container = await self._get(sandbox)
        if container["State"]["Running"]:
            with tolerate(404):
                with tolerate(409):
                    await self._engine.call(lambda api: api.kill(container["Id"]))
                await self._engine.call(lambda api: api.wait(container["Id"], timeout=CALL_TIMEOUT_S))

    async def remove(self, sandbox: SandboxId) -> None:
        # Twice, if a crash has left a successor.
        while container := await self._containers.find(sandbox):
            await self._containers.remove(container["Id"])
            if labels.SNAPSHOT in container["Config"]["Labels"]:
                await self._snapshots.collect()
        await self._marks.remove(sandbox)

    async def list_sandboxes(self) -> dict[SandboxId, SandboxState]:
        return await self._containers.sandboxes()

    async def snapshot(self, sandbox: SandboxId, key: SnapshotKey) -> int:
        container = await self._get(sandbox)
        await self._marks.add(key)
        return await self._snapshots.take(container, key)

    async def remove_snapshot(self, key: SnapshotKey) -> None:
        await self._snapshots.remove(key)
        await self._marks.remove(key)

    async def list_snapshots(self) -> set[SnapshotKey]:
        return await self._snapshots.survey()

    async def used_bytes(self, sandbox: SandboxId) -> int:
        return await self._disk_usage.used_bytes(await self._get(sandbox))

    async def free_bytes(self) -> int:
        return await self._free_space.free_bytes()

    async def prune(self) -> None:
        await self._containers.remove_scratch()
        await self._kit.remove_unused()
        await self._upgrade.remove_unused_images()
        await self._snapshots.collect()
        if old := await self._marks.old_names():
            for name in old - {*await self.list_sandboxes(), *await self.list_snapshots()}:
                await self._marks.remove(name)

    async def close(self) -> None:
        self._free_space.close()
        await self._probe.close()
        if self._prepared:
            self._prepared = False
            with contextlib.suppress(BackendUnavailable):
                await self._engine.ping()
                await self._bridge.remove_if_idle()
        self._engine.close()

    async def _get(self, sandbox: SandboxId) -> Json:
        container = await self._containers.find(sandbox)
        if not container or container["State"]["Status"] in ("removing", "dead"):
            raise SandboxGone(f"The Docker engine has no container for the sandbox {sandbox}.")
        return container

    def _configure(self, spec: SandboxSpec, plan: Plan) -> Json:
        directories = plan.directories
        mounts = self._kit.mounts()
        if self._settings.read_only_root:
            if "/" in directories.writable:
                raise SpecRefused("The root directory is read-only on this server. Choose another workspace.")
            mounts += configuration.anonymous_volumes(directories.writable)
        body = configuration.hardened(
            plan.image, self._kit.agent, spec.user, mounts, as_root=directories.uid == 0
        )
        body["Env"] = configuration.environment(plan.image, directories.home)
        body["HostConfig"] |= configuration.limits(spec, self._abilities) | {
            "Runtime": self._settings.runtime,
            "ReadonlyRootfs": self._settings.read_only_root,
            "NetworkMode": self._bridge.name if spec.network == "bridge" else "none",
        }
        return body

    async def _make_directories(self, container_id: str, plan: Plan) -> None:
        async with contextlib.AsyncExitStack() as stack:
            if self._settings.read_only_root:
                # A read-only root takes no archive, so it goes in through a twin with the same volumes.
                twin = configuration.hardened(plan.image, self._kit.agent, None, [], as_root=False)
                twin["HostConfig"]["VolumesFrom"] = [container_id]
                container_id = await stack.enter_async_context(self._containers.scratch(twin))
            await self._engine.call(
                lambda api: api.put_archive(container_id, "/", plan.directories.archive())
            )

    def _check_runtime(self, info: Json) -> None:
        runtime, known = self._settings.runtime, info.get("Runtimes") or {}
        # A containerd shim, such as io.containerd.kata.v2, works without being listed.
        if runtime and "." not in runtime and runtime not in known:
            raise BackendUnavailable(
                f"docker.runtime is {runtime!r}, and the engine has only these: {', '.join(known)}."
            )

    async def _accepts_quota(self, progress: Progress) -> bool:
        """Whether the engine accepts a disk quota. It depends on mount options, so only a try tells."""
        image = await self._image.ensure(progress)
        trial = configuration.hardened(image, ["true"], None, [], as_root=False)
        trial["HostConfig"]["StorageOpt"] = {"size": "10240M"}
        with contextlib.suppress(EngineRefusal):
            async with self._containers.scratch(trial):
                return True
        return False
