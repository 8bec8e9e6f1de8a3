"""The volume claims of sandboxes and snapshots, and the copying of one into another."""

import asyncio
from datetime import datetime
from typing import Literal

from toolbay.backends.base import Description
from toolbay.backends.copy_progress import report_copy_progress
from toolbay.backends.docker import labels
from toolbay.backends.errors import BackendUnavailable, SandboxGone, SnapshotGone
from toolbay.backends.kubernetes import statuses
from toolbay.backends.kubernetes.api import Json, KubernetesApi, Refusal
from toolbay.backends.kubernetes.manifests import COPY, SIZE, UNFILLED, Blueprint, Manifests, copy_pod_name
from toolbay.backends.kubernetes.pods import Pods
from toolbay.schemas.sandboxes import SandboxId, SnapshotKey

_CLAIMS: Literal["persistentvolumeclaims"] = "persistentvolumeclaims"
_RELEASE_S = 60


class Claims:
    def __init__(self, api: KubernetesApi, pods: Pods, manifests: Manifests) -> None:
        self._api = api
        self._pods = pods
        self._manifests = manifests

    async def of_sandbox(self, sandbox: SandboxId) -> Json:
        claim = await self._find(sandbox, labels.SANDBOX)
        if not claim:
            raise SandboxGone(f"The cluster has no volume claim for the sandbox {sandbox}.")
        return claim

    async def of_snapshot(self, key: SnapshotKey) -> Json:
        claim = await self._find(key, labels.SNAPSHOT)
        if not claim or is_unfilled(claim):
            raise SnapshotGone
        return claim

    async def names(self, label: str) -> set[str]:
        """List the sandboxes' ids and the snapshots' keys of the claims that have this label."""
        claims = await self._api.find_all(_CLAIMS, labelSelector=f"{self._manifests.selector},{label}")
        found = (claim["metadata"]["labels"] for claim in claims if not statuses.is_terminating(claim))
        return {each.get(labels.SANDBOX) or each[labels.SNAPSHOT] for each in found}

    async def create(self, manifest: Json) -> Json:
        """Create a claim, or return the one that an earlier attempt made."""
        while not (claim := await self._api.create(_CLAIMS, manifest)):
            if earlier := await self._api.get(_CLAIMS, manifest["metadata"]["name"]):
                if not statuses.is_terminating(earlier):
                    return earlier
                # A pooled sandbox that could not be resized has just been removed under this name.
                try:
                    async with asyncio.timeout(_RELEASE_S):
                        await self._api.wait_until_gone(_CLAIMS, earlier)
                except TimeoutError:
                    raise BackendUnavailable("The cluster is slow to release a volume. Try again.") from None
        return claim

    async def fill(self, target: Json, source: Json) -> int:
        """Copy a volume into an unfilled one, and return the size of the files beyond their seed."""
        name = target["metadata"]["name"]
        if not is_unfilled(target):
            return size_of(target)
        if earlier := await self._api.get("pods", copy_pod_name(name)):
            await self._pods.end(earlier)
        # A volume is on one node at a time.
        user = await self._api.get("pods", source["metadata"]["name"])
        node = user["spec"].get("nodeName") if user and not statuses.is_finished(user) else None
        pod = self._manifests.copy_pod(source["metadata"]["name"], name, node)
        done = await self._pods.run_jobs(pod, report_copy_progress)
        size = done[COPY]["state"]["terminated"].get("message", "")
        if not size.isdecimal():
            raise BackendUnavailable("The copy of a volume ended with no answer. Try again.")
        await self._api.patch(_CLAIMS, name, {"metadata": {"annotations": {UNFILLED: None, SIZE: size}}})
        return int(size)

    async def confirm(self, name: str) -> None:
        change = {"metadata": {"labels": {labels.PROVISIONAL: None}}}
        try:
            await self._api.patch(_CLAIMS, self._manifests.name(name), change)
        except Refusal as refusal:
            if refusal.status != 404:
                raise

    async def remove(self, name: str) -> None:
        """Begin the deletion. The cluster finishes it, and keeps the volume until no pod has it."""
        await self._api.delete("pods", copy_pod_name(self._manifests.name(name)))
        await self._api.delete(_CLAIMS, self._manifests.name(name))

    async def _find(self, name: str, label: str) -> Json | None:
        claim = await self._api.get(_CLAIMS, self._manifests.name(name))
        return (
            claim
            if claim and label in claim["metadata"]["labels"] and not statuses.is_terminating(claim)
            else None
        )


def is_unfilled(claim: Json) -> bool:
    return UNFILLED in claim["metadata"]["annotations"]


def size_of(claim: Json) -> int:
    return int(claim["metadata"]["annotations"].get(SIZE, 0))


def describe(claim: Json) -> Description:
    blueprint, is_snapshot = Blueprint.of(claim), labels.SNAPSHOT in claim["metadata"]["labels"]
    return Description(
        created_at=datetime.fromisoformat(claim["metadata"]["creationTimestamp"]),
        session_id=claim["metadata"]["labels"].get(labels.SESSION),
        image_id=blueprint.image,
        workspace=blueprint.workspace,
        user=":".join(map(str, blueprint.ids)) if blueprint.ids else None,
        limits={} if is_snapshot else blueprint.model_dump(include={"memory_mb", "cpus", "disk_mb"}),
        size_bytes=size_of(claim) if is_snapshot else 0,
    )
