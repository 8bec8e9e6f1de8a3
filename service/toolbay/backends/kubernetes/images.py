"""What is known of images. A cluster has no store of them to ask, so a short-lived pod looks at each.

All that is kept here is a cache. Another replica, or this one after a restart, just looks again.
"""

import asyncio
import time
from collections.abc import Callable, Coroutine, Hashable
from typing import Any, TypeVar

from pydantic import BaseModel, NonNegativeInt, TypeAdapter, ValidationError

from toolbay._version import __version__
from toolbay.backends.base import Image, SandboxSpec
from toolbay.backends.docker.images import parse_name
from toolbay.backends.errors import BackendUnavailable, ImageUnavailable, SpecRefused
from toolbay.backends.image_names import repository_of
from toolbay.backends.kubernetes.api import Json
from toolbay.backends.kubernetes.manifests import Ids, Manifests, Plan
from toolbay.backends.kubernetes.pods import Pods
from toolbay.schemas.sessions import DEFAULT_WORKSPACE
from toolbay.schemas.settings.backends import KubernetesSettings

T = TypeVar("T")

_MAX_CACHED = 1024
_MAX_ID = 2**31 - 1
_ROOT = (0, 0)


class _ImageSize(BaseModel):
    size_bytes: NonNegativeInt
    kit_version: str


class _Refusal(BaseModel):
    refusal: str


_IMAGE_SIZE = TypeAdapter(_ImageSize)
_PLAN: TypeAdapter[Plan | _Refusal] = TypeAdapter(Plan | _Refusal)
_IDS = TypeAdapter(tuple[int | None, int | None])


class Images:
    def __init__(self, pods: Pods, manifests: Manifests, settings: KubernetesSettings) -> None:
        self._pods = pods
        self._manifests = manifests
        self._settings = settings
        self._cache: dict[Hashable, tuple[float, Any]] = {}
        self._probing: dict[Hashable, asyncio.Task[Any]] = {}

    def find(self, name: str) -> Image | None:
        """Return the image that this name was recently resolved to."""
        image: Image | None = self._cached(name)
        return image

    def forget(self, name: str) -> None:
        if image := self.find(name):
            del self._cache[name]
            self._cache.pop(image.id, None)

    async def pull(self, name: str) -> Image:
        if not parse_name(name):
            raise ImageUnavailable(f"{name!r} is not the name of an image.")
        return await self._probe(name, lambda: self._pull(name))

    async def ids(self, spec: SandboxSpec) -> Ids | None:
        """Resolve the user to a uid and a gid, by asking the image. A pod takes only numbers."""
        if spec.user is None:
            return None
        image, (user, _, group) = spec.image_id or "", spec.user.partition(":")
        if user.isdecimal() and group.isdecimal():
            found: tuple[int | None, int | None] = int(user), int(group)
        else:
            job = self._manifests.job_container(image, _ROOT, "find_ids", user=user, group=group)
            key = image, spec.user
            found = self._cached(key) or await self._probe(key, lambda: self._run(job, _IDS))
        uid, gid = found
        if uid is None or gid is None or max(uid, gid) > _MAX_ID:
            raise SpecRefused(
                f"The image has no user {spec.user!r}. Give a user and group that it knows by name, or any "
                f"by a number up to {_MAX_ID}."
            )
        return uid, gid

    async def plan(self, spec: SandboxSpec) -> Plan:
        image, ids = spec.image_id or "", await self.ids(spec)
        job = self._manifests.job_container(image, ids, "plan", workspace=spec.workspace)
        key = image, ids, spec.workspace
        answer: Plan | _Refusal = self._cached(key) or await self._probe(key, lambda: self._run(job, _PLAN))
        if isinstance(answer, _Refusal):
            raise SpecRefused(
                f"No session can have the workspace {spec.workspace} in this image: {answer.refusal}. "
                "Choose another workspace, user or image."
            )
        return answer

    async def close(self) -> None:
        for task in (tasks := list(self._probing.values())):
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)

    async def _pull(self, name: str) -> Image:
        """Pull and measure an image in a pod, which also makes the plan that most sessions will want."""
        policy = {"imagePullPolicy": self._settings.image_pull_policy}
        measure = self._manifests.job_container(name, _ROOT, "weigh_image") | policy
        plan = self._manifests.job_container(name, None, "plan", workspace=DEFAULT_WORKSPACE)
        done = await self._pods.run_jobs(self._manifests.job_pod(measure, plan))
        size = _answer(done[measure["name"]], _IMAGE_SIZE)
        if size.kit_version != __version__:
            raise BackendUnavailable(
                f"kubernetes.kit_image is of Toolbay {size.kit_version}, and this is {__version__}."
            )
        # An image that was loaded into a node, and never pulled, has no digest that another could ask for.
        digest = done[plan["name"]].get("imageID", "").rpartition("://")[2]
        id_ = digest if "@" in digest and repository_of(digest) == repository_of(name) else name
        image = Image(id=id_, size_bytes=size.size_bytes, names=tuple(dict.fromkeys((name, id_))))
        self._store(id_, image)
        self._store((id_, None, DEFAULT_WORKSPACE), _answer(done[plan["name"]], _PLAN))
        return image

    async def _run(self, job: Json, shape: TypeAdapter[T]) -> T:
        done = await self._pods.run_jobs(self._manifests.job_pod(job))
        return _answer(done[job["name"]], shape)

    async def _probe(self, key: Hashable, probe: Callable[[], Coroutine[Any, Any, T]]) -> T:
        """Run a probe and cache its answer. Concurrent callers share one pod. A failure is not cached."""

        def finished(task: asyncio.Task[T]) -> None:
            del self._probing[key]
            if not task.cancelled() and not task.exception():
                self._store(key, task.result())

        if key not in self._probing:
            self._probing[key] = asyncio.create_task(probe())
            self._probing[key].add_done_callback(finished)
        answer: T = await asyncio.shield(self._probing[key])
        return answer

    def _cached(self, key: Hashable) -> Any:
        until, answer = self._cache.get(key, (0, None))
        return answer if time.monotonic() < until else None

    def _store(self, key: Hashable, answer: object) -> None:
        self._cache.pop(key, None)
        self._cache[key] = time.monotonic() + self._settings.image_ttl_s, answer
        if len(self._cache) > _MAX_CACHED:
            del self._cache[next(iter(self._cache))]


def _answer(container: Json, shape: TypeAdapter[T]) -> T:
    try:
        return shape.validate_json(container["state"]["terminated"].get("message", ""))
    except ValidationError:
        raise SpecRefused(
            "The look at this image gave no usable answer. Its paths, or the workspace's, may be too long."
        ) from None
