"""The life of a sandbox on a cluster. A sandbox is a volume claim, and a pod while it runs."""

import asyncio
import contextlib
import logging
import time
from collections.abc import Callable

from toolbay.backends.base import (
    Capability,
    Connection,
    Description,
    Image,
    Progress,
    SandboxSpec,
    SandboxState,
)
from toolbay.backends.docker import labels
from toolbay.backends.errors import (
    BackendError,
    BackendUnavailable,
    ImageUnavailable,
    SpecRefused,
)
from toolbay.backends.kubernetes import statuses
from toolbay.backends.kubernetes.api import Json, KubernetesApi, Refusal
from toolbay.backends.kubernetes.claims import Claims, describe, is_unfilled
from toolbay.backends.kubernetes.images import Images
from toolbay.backends.kubernetes.inside import paths
from toolbay.backends.kubernetes.manifests import BLUEPRINT, RELAY, SANDBOX, Blueprint, Manifests, job_command
from toolbay.backends.kubernetes.pods import Pods
from toolbay.backends.kubernetes.stream import Stream
from toolbay.schemas.sandboxes import Host, RegistryLogin, SandboxId, SnapshotKey
from toolbay.schemas.settings.backends import KubernetesSettings

logger = logging.getLogger(__name__)

_UNLIMITED_HOST = Host(cpus=1024, memory_mb=2**25)
"""Nodes come and go, so it is the scheduler and the namespace's quota that say what fits."""
_UNLIMITED_BYTES = 2**60
_JOIN_S = 20
_JOIN_PAUSES_S = (0.05, 0.2, 0.5, 1, 1, 2, 2, 4, 8)
_RESIZE_S = 10
_MEASURE_S = 300


class KubernetesBackend:
    """The Backend for a cluster. All of a sandbox's state is in the cluster, so replicas may share them."""

    name = "kubernetes"
    capabilities = frozenset(
        {
            Capability.IMAGES,
            Capability.USERS,
            Capability.LIMITS,
            Capability.OUTLIVES_SERVICE,
            Capability.SNAPSHOTS,
        }
    )

    def __init__(self, instance: str, settings: KubernetesSettings, default_image: str) -> None:
        self._default_image = default_image
        self._api = KubernetesApi(settings)
        self._manifests = Manifests(instance, settings)
        self._pods = Pods(self._api, settings)
        self._images = Images(self._pods, self._manifests, settings)
        self._claims = Claims(self._api, self._pods, self._manifests)
        self._streams: set[Stream] = set()

    async def prepare(self, progress: Progress) -> Host:
        """Check network policies. It starts no pod, so a replica can take over in a full cluster."""
        policies = await self._api.find_all("networkpolicies")
        if not any(_denies_all(policy["spec"]) for policy in policies):
            raise BackendUnavailable(
                f"The namespace {self._api.namespace} is missing, or has no NetworkPolicy that denies "
                "all its pods' traffic, both ways. Apply deploy/kubernetes/sandboxes."
            )
        for policy in policies:
            if policy["spec"].get("ingress") or policy["spec"].get("egress"):
                name = policy["metadata"]["name"]
                progress(f"Warning: the NetworkPolicy {name} lets traffic past Toolbay's network rules")
        return _UNLIMITED_HOST

    async def check(self) -> None:
        await self._api.get("pods", "toolbay-check")

    def default_image(self) -> str:
        return self._default_image

    async def find_image(self, name: str) -> Image | None:
        return self._images.find(name)

    async def pull_image(self, name: str, login: RegistryLogin | None = None) -> Image:
        if login is not None:
            raise ImageUnavailable(
                "The kubernetes back end can't pull with a tenant's own registry login. Remove that login, "
                "and have the operator add one to kubernetes.image_pull_secrets."
            )
        return await self._images.pull(name)

    async def remove_image(self, name: str) -> None:
        """Forget a name. The kubelet collects the image itself."""
        self._images.forget(name)

    async def runs_as_root(self, spec: SandboxSpec) -> bool:
        return (await self._images.plan(spec)).uid == 0

    async def create(self, sandbox: SandboxId, spec: SandboxSpec) -> None:
        if spec.network != "none":
            raise SpecRefused("The kubernetes back end can't give a sandbox a network.")
        if spec.snapshot is not None:
            await self._create_from(spec.snapshot, sandbox, spec)
            return
        blueprint = Blueprint(
            image=spec.image_id or "",
            plan=await self._images.plan(spec),
            ids=await self._images.ids(spec),
            memory_mb=spec.memory_mb,
            cpus=spec.cpus,
            disk_mb=spec.disk_mb,
            workspace=spec.workspace,
        )
        await self._claims.create(self._manifests.claim(sandbox, spec.session_id, blueprint))

    async def confirm(self, name: str) -> None:
        await self._claims.confirm(name)

    async def list_provisional(self) -> set[str]:
        return await self._claims.names(labels.PROVISIONAL)

    async def describe(self, sandbox: SandboxId) -> Description:
        return describe(await self._claims.of_sandbox(sandbox))

    async def describe_snapshot(self, key: SnapshotKey) -> Description:
        return describe(await self._claims.of_snapshot(key))

    async def connect(self, sandbox: SandboxId) -> Connection:
        earlier_end, pauses_s = None, iter(_JOIN_PAUSES_S)
        while True:
            claim = await self._claims.of_sandbox(sandbox)
            pod = await self._api.get("pods", self._manifests.name(sandbox))
            if pod and statuses.has_ended(pod):
                if earlier_end := statuses.cause_of_end(pod):
                    logger.warning("A sandbox has ended", extra={"sandbox": sandbox, "cause": earlier_end})
                await self._pods.end(pod)
                pod = None
            if not (pod and statuses.is_running(pod)):
                await self._start(claim)
            began = time.monotonic()
            try:
                stream = await self._join(self._manifests.name(sandbox))
            except BackendUnavailable as error:
                if isinstance(error, Refusal) and error.status in (401, 403):
                    raise
                # A pod's status is a second or so behind the sandbox agent's exit.
                if not (pause_s := next(pauses_s, None)) or time.monotonic() - began >= _JOIN_S:
                    raise BackendUnavailable(f"The sandbox's pod can't be reached. {error}") from error
                await asyncio.sleep(pause_s)
            else:
                stream.earlier_end = earlier_end
                return stream

    async def restore(self, sandbox: SandboxId, spec: SandboxSpec) -> None:
        raise SpecRefused("The kubernetes back end fills only new sandboxes.")

    async def resize(self, sandbox: SandboxId, spec: SandboxSpec) -> None:
        name, blueprint = self._manifests.name(sandbox), Blueprint.of(await self._claims.of_sandbox(sandbox))
        if spec.disk_mb > blueprint.disk_mb:
            raise SpecRefused("A sandbox's volume can't grow.")
        blueprint = blueprint.model_copy(update={"memory_mb": spec.memory_mb, "cpus": spec.cpus})
        change = {"name": SANDBOX, "resources": self._manifests.resources(blueprint)}
        asked = await self._api.patch("pods", f"{name}/resize", {"spec": {"containers": [change]}})
        wanted = next(each for each in asked["spec"]["containers"] if each["name"] == SANDBOX)["resources"]

        def is_resized(pod: Json) -> bool:
            if pending := statuses.condition(pod, "PodResizePending"):
                raise BackendUnavailable(f"The pod's node can't resize it: {pending.get('message')}")
            limits = statuses.containers(pod).get(SANDBOX, {}).get("resources", {}).get("limits", {})
            return all(limits.get(each) == wanted["limits"][each] for each in ("cpu", "memory"))

        if not await self._within(_RESIZE_S, name, is_resized):
            raise BackendUnavailable("The pod's node did not resize it.")
        note = {"annotations": {BLUEPRINT: blueprint.model_dump_json()}}
        await self._api.patch("persistentvolumeclaims", name, {"metadata": note})

    async def stop(self, sandbox: SandboxId) -> None:
        if pod := await self._api.get("pods", self._manifests.name(sandbox)):
            await self._pods.end(pod)
        await self._claims.of_sandbox(sandbox)

    async def remove(self, sandbox: SandboxId) -> None:
        await self._api.delete("pods", self._manifests.name(sandbox))
        await self._claims.remove(sandbox)

    async def list_sandboxes(self) -> dict[SandboxId, SandboxState]:
        stopped = map(SandboxId, await self._claims.names(labels.SANDBOX))
        pods = await self._api.find_all("pods", labelSelector=f"{self._manifests.selector},{labels.SANDBOX}")
        running = (pod["metadata"]["labels"][labels.SANDBOX] for pod in pods if not statuses.has_ended(pod))
        return dict.fromkeys(stopped, SandboxState.STOPPED) | dict.fromkeys(running, SandboxState.RUNNING)

    async def snapshot(self, sandbox: SandboxId, key: SnapshotKey, *, syncs: bool = False) -> int:
        """Copy the sandbox's volume, which always syncs. What it has written elsewhere is left out."""
        source = await self._claims.of_sandbox(sandbox)
        target = await self._claims.create(self._manifests.snapshot_claim(key, source))
        try:
            return await self._claims.fill(target, source)
        except BackendError:
            # The pod's failure does not say that the source has gone.
            await self._claims.of_sandbox(sandbox)
            raise

    async def remove_snapshot(self, key: SnapshotKey) -> None:
        await self._claims.remove(key)

    async def list_snapshots(self) -> set[SnapshotKey]:
        return set(map(SnapshotKey, await self._claims.names(labels.SNAPSHOT)))

    async def used_bytes(self, sandbox: SandboxId) -> int:
        """Measure the sandbox's volume. The kubelet watches the rest."""
        name = (await self._claims.of_sandbox(sandbox))["metadata"]["name"]
        pod = await self._api.get("pods", name)
        if pod and statuses.is_running(pod):
            with contextlib.closing(await self._execute(name, job_command("weigh_volume"))) as stream:
                output = await _first_output(stream, _MEASURE_S)
        elif pod and not statuses.has_ended(pod):
            # A pod on another node could take the volume from under it.
            raise BackendUnavailable(f"Can't measure the files of sandbox {sandbox} while it starts.")
        else:
            (done,) = (await self._pods.run_jobs(self._manifests.measuring_pod(name))).values()
            output = done["state"]["terminated"].get("message", "")
        try:
            return int(output)
        except ValueError:
            raise BackendUnavailable(f"Can't measure the files of sandbox {sandbox}.") from None

    async def free_bytes(self) -> int:
        """Report unlimited space: the sandboxes are on no single disk, so there is no minimum to keep."""
        return _UNLIMITED_BYTES

    async def prune(self) -> None:
        await self._pods.remove_abandoned(self._manifests.selector)

    async def close(self) -> None:
        await self._images.close()
        for stream in self._streams:
            stream.close()
        await asyncio.gather(*(stream.ended for stream in self._streams))
        await self._api.close()

    async def _create_from(self, key: SnapshotKey, sandbox: SandboxId, spec: SandboxSpec) -> None:
        source = await self._claims.of_snapshot(key)
        # The snapshot's own plan says which directory each part of the volume is.
        blueprint = Blueprint.of(source).model_copy(
            update={"memory_mb": spec.memory_mb, "cpus": spec.cpus, "disk_mb": spec.disk_mb}
        )
        manifest = self._manifests.claim(sandbox, spec.session_id, blueprint, is_copy=True)
        try:
            await self._claims.fill(await self._claims.create(manifest), source)
        except BackendError:
            await self._claims.of_snapshot(key)
            raise

    async def _start(self, claim: Json) -> None:
        """Start a sandbox's pod. One that fails is deleted, so that it does not start later, unused."""
        name = claim["metadata"]["name"]
        if is_unfilled(claim):
            raise BackendUnavailable("The sandbox's volume does not have all of its snapshot's files yet.")
        try:
            await self._pods.create(self._manifests.sandbox_pod(claim))
            pod = await self._pods.wait(name, lambda pod: statuses.is_running(pod) or statuses.has_ended(pod))
            if pod and statuses.is_finished(pod) and not statuses.is_terminating(pod):
                output = pod["status"].get("message") or "It gave no reason."
                raise BackendUnavailable(f"The cluster ended the sandbox's pod as it started. {output}")
        except BackendError:
            with contextlib.suppress(BackendError):
                # After an outage it may well be running, with a caller's work in it.
                if (pod := await self._api.get("pods", name)) and not statuses.is_running(pod):
                    await self._api.delete("pods", name, pod["metadata"]["uid"])
            raise

    async def _join(self, pod: str) -> Stream:
        stream = await self._execute(pod, [paths.RELAY, "join"])
        try:
            # What may have come with the relay's greeting was meant for an earlier connection.
            if not await _first_output(stream, _JOIN_S):
                raise BackendUnavailable(f"Its relay did not answer. {stream.diagnostics()}".strip())
        except BaseException:
            stream.close()
            raise
        return stream

    async def _execute(self, pod: str, command: list[str]) -> Stream:
        self._streams.add(stream := Stream(await self._api.execute(pod, RELAY, command)))
        stream.ended.add_done_callback(lambda _: self._streams.discard(stream))
        return stream

    async def _within(self, seconds: float, pod: str, is_reached: Callable[[Json], bool]) -> bool:
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                return bool(await self._pods.wait(pod, is_reached))
        return False


async def _first_output(stream: Stream, patience_s: float) -> bytes:
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(patience_s):
            return await stream.read()
    return b""


def _denies_all(policy: Json) -> bool:
    has_exceptions = (
        any(policy.get("podSelector", {}).values()) or policy.get("ingress") or policy.get("egress")
    )
    return not has_exceptions and {"Ingress", "Egress"} <= set(policy.get("policyTypes", ()))
