"""Learns what an image lacks for a session, once for each image, user and workspace."""

import asyncio
import io
import re
import tarfile
import time
from dataclasses import dataclass

from pydantic import BaseModel, NonNegativeInt, TypeAdapter, ValidationError

from toolbay.backends.base import SandboxSpec
from toolbay.backends.docker import configuration, inside
from toolbay.backends.docker.containers import Containers, ProgramFailed
from toolbay.backends.docker.engine import Engine, EngineRefusal, Json
from toolbay.backends.docker.images import inspect_image
from toolbay.backends.docker.kit import Kit
from toolbay.backends.errors import ImageUnavailable, SpecRefused
from toolbay_agent import layout

_MAX_PLANS = 1024
_PROBE_TIMEOUT_S = 60
_PROBE_LIMITS = {"Memory": 256 * 1024 * 1024, "PidsLimit": 128}
# The status of this refusal differs between engines.
_UNKNOWN_USER = re.compile(r"unable to find (user|group)|no matching entries|uids and gids must be", re.I)


class Directories(BaseModel):
    """The answer of `inside/plan_directories.py`."""

    uid: int
    home: str
    writable: list[str]
    changes: dict[str, tuple[NonNegativeInt, NonNegativeInt, NonNegativeInt]]

    def archive(self) -> bytes:
        """Build a tar file that, unpacked at the root, makes the changes and keeps existing contents."""
        buffer = io.BytesIO()
        with tarfile.open(fileobj=buffer, mode="w") as archive:
            for path, (uid, gid, mode) in self.changes.items():
                entry = tarfile.TarInfo(path.lstrip("/"))
                entry.type, entry.mtime = tarfile.DIRTYPE, int(time.time())
                entry.uid, entry.gid, entry.mode = uid, gid, mode
                archive.addfile(entry)
        return buffer.getvalue()


class _Refusal(BaseModel):
    refusal: str


@dataclass(frozen=True)
class Plan:
    image: Json
    directories: Directories


class ImageProbe:
    def __init__(self, engine: Engine, containers: Containers, kit: Kit, runtime: str | None) -> None:
        self._engine = engine
        self._containers = containers
        self._kit = kit
        self._runtime = runtime
        self._plans: dict[tuple[str | None, str | None, str], asyncio.Task[Plan]] = {}

    async def get(self, spec: SandboxSpec) -> Plan:
        """Get the plan for a spec. Concurrent callers share one probe. A failure is not cached."""
        key = spec.image_id, spec.user, spec.workspace
        task = self._plans.pop(key, None)
        if not task or (task.done() and (task.cancelled() or task.exception())):
            task = asyncio.create_task(self._make(spec))
        self._plans[key] = task
        if len(self._plans) > _MAX_PLANS:
            del self._plans[next(iter(self._plans))]
        return await asyncio.shield(task)

    async def close(self) -> None:
        for task in self._plans.values():
            task.cancel()
        await asyncio.gather(*self._plans.values(), return_exceptions=True)

    async def _make(self, spec: SandboxSpec) -> Plan:
        if not (image := await inspect_image(self._engine, spec.image_id or "")):
            raise image_removed(spec)
        platform = f"{image.get('Os') or 'unknown'}/{image.get('Architecture') or 'unknown'}"
        if platform != (native := f"linux/{self._kit.architecture}"):
            raise SpecRefused(
                f"The image is for {platform}, and this host runs {native}. Use one built for it."
            )
        try:
            answer: Directories | _Refusal = TypeAdapter(Directories | _Refusal).validate_json(
                await self._probe(image, spec)
            )
        except (ProgramFailed, ValidationError) as failure:
            raise SpecRefused(f"Toolbay's agent can't run in this image. {failure}") from failure
        except EngineRefusal as refusal:
            if _UNKNOWN_USER.search(refusal.reason):
                raise SpecRefused(
                    f"The image has no user {spec.user or image['Config']['User']!r}. Give a user and group "
                    "that it knows by name, or any by number."
                ) from refusal
            if refusal.status == 400:
                raise SpecRefused(f"The engine can't run this image: {refusal.reason}") from refusal
            raise
        if isinstance(answer, _Refusal):
            raise SpecRefused(
                f"No session can have the workspace {spec.workspace} in this image: {answer.refusal}. "
                "Choose another workspace, user or image."
            )
        return Plan(image, answer)

    async def _probe(self, image: Json, spec: SandboxSpec) -> bytes:
        command = [*self._kit.python, "-c", await asyncio.to_thread(inside.source_of, "plan_directories")]
        # Whether the user is root is not known yet. Any other loses the capabilities when it starts.
        probe = configuration.hardened(image, command, spec.user, self._kit.mounts(), as_root=True)
        probe["Env"] = configuration.environment(image)
        probe["HostConfig"] |= _PROBE_LIMITS | {"Runtime": self._runtime}
        request = {
            "workspace": spec.workspace,
            "toolbay_dir": layout.TOOLBAY_DIR,
            "kit_dir": layout.KIT_DIR,
            "state_dir": layout.STATE_DIR,
        }
        async with self._containers.scratch(probe) as container_id:
            await self._kit.restore()
            return await self._containers.ask(container_id, request, _PROBE_TIMEOUT_S)


def image_removed(spec: SandboxSpec) -> ImageUnavailable:
    return ImageUnavailable(f"The image {spec.image_id} is no longer on the engine. Ask for it by name.")
