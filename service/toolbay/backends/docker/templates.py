"""Learns how to lay out a sandbox, once for each image, user and workspace, and keeps its first files ready.

A template is an entry of the store with that layout, and with what the image has where the volumes go.
"""

import asyncio
import contextlib
import hashlib
import json
import posixpath
import re
from collections.abc import Callable, Coroutine
from typing import Any, TypeVar

from pydantic import BaseModel, NonNegativeInt, TypeAdapter, ValidationError

from toolbay.backends.base import Description, SandboxSpec
from toolbay.backends.docker import configuration, labels
from toolbay.backends.docker.blueprint import Blueprint, Changes, Layout
from toolbay.backends.docker.containers import ProgramFailed
from toolbay.backends.docker.engine import Engine, EngineRefusal, Json
from toolbay.backends.docker.images import inspect_image, names_of
from toolbay.backends.docker.programs import Programs
from toolbay.backends.errors import BackendError, ImageUnavailable, SpecRefused
from toolbay.core.types import now
from toolbay.schemas.settings.backends import DockerSettings

T = TypeVar("T")

_PROBE_TIMEOUT_S = 60
_WALK_TIMEOUT_S = 600
# The status of this refusal differs between engines.
_UNKNOWN_USER = re.compile(r"unable to find (user|group)|no matching entries|uids and gids must be", re.I)


class _Plan(BaseModel):
    """The answer of `inside/volumes.py`."""

    uid: NonNegativeInt
    gid: NonNegativeInt
    groups: list[NonNegativeInt]
    home: str
    volumes: list[str]
    in_layer: list[str]
    changes: Changes
    seeded: Changes


class _Refusal(BaseModel):
    refusal: str


class Templates:
    def __init__(self, engine: Engine, programs: Programs, settings: DockerSettings) -> None:
        self.keeps_files_in_layer = False
        """Set where the engine enforces a disk limit, which covers only the layer."""
        self._engine = engine
        self._programs = programs
        self._store = programs.store
        self._settings = settings
        self._running: dict[str, asyncio.Task[Any]] = {}

    async def get(self, spec: SandboxSpec) -> tuple[str, Layout]:
        """Return a template's entry and layout."""
        wanted = "all" if self._settings.read_only_root else "none" if self.keeps_files_in_layer else "small"
        entry = self._entry(spec.image_id, spec.user, spec.workspace, wanted, self._settings.runtime)
        return entry, await self.remembered(entry, lambda: self._make(entry, spec, wanted))

    async def remembered(self, entry: str, make: Callable[[], Coroutine[Any, Any, Layout]]) -> Layout:
        """Read a template's layout, or else have `make` fill the entry."""

        async def fill() -> Layout:
            await self._store.call("begin", entry=entry, is_provisional=False)
            layout = await make()
            # Or after a power cut every new sandbox would start with empty files.
            await self._store.work("sync", entry=entry)
            await self._store.write(
                entry, Blueprint(layout=layout, description=Description(created_at=now()))
            )
            return layout

        found = await self._store.read(entry)
        return found.layout if found else await self._shared(entry, fill)

    async def probe(self, image: Json, user: str | None, workspace: str, volumes: list[str]) -> Layout:
        """Lay out a sandbox whose directories exist already, with these volumes and no others."""
        return self._layout(image, await self._plan(image, user, workspace, volumes, "none"))

    async def can_change_layer(self, layout: Layout) -> bool:
        """Whether a session could change anything outside its volumes. It may walk the image, once."""
        if layout.is_read_only:
            return False
        if layout.uid == 0 or layout.in_layer:
            return True
        entry = self._entry(layout.image, layout.uid, layout.gid, layout.groups, layout.volumes)

        async def walk() -> bool:
            body = self._programs.as_user(
                "volumes.can_change_layer", layout.image, layout.env, None, layout.runtime
            )
            configuration.set_user(body, layout)
            body["HostConfig"]["Mounts"] += configuration.empty_mounts(layout.volumes)
            try:
                can_change = bool(await self._programs.run(body, _WALK_TIMEOUT_S))
            except ProgramFailed:
                return True
            await self._store.call("write", entry=entry, blueprint={"can_change": can_change})
            return can_change

        found = await self._store.call("read", entry=entry)
        return bool(found["can_change"]) if found else await self._shared(entry, walk)

    def probe_ahead(self, layout: Layout) -> None:
        """Start `can_change_layer`, so that the first fork need not wait for it."""

        async def probe() -> None:
            with contextlib.suppress(BackendError):
                await self.can_change_layer(layout)

        self._start(layout.model_dump_json(), probe)

    async def close(self) -> None:
        for task in (tasks := list(self._running.values())):
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)

    def _entry(self, *inputs: object) -> str:
        text = json.dumps([self._programs.kit.digest, *inputs])
        return f"templates/{hashlib.sha256(text.encode()).hexdigest()[:32]}"

    def _start(self, name: str, work: Callable[[], Coroutine[Any, Any, T]]) -> asyncio.Task[T]:
        def ended(task: asyncio.Task[T]) -> None:
            del self._running[name]
            if not task.cancelled():
                task.exception()  # Or asyncio would log one that nobody waits for.

        if name not in self._running:
            self._running[name] = asyncio.create_task(work())
            self._running[name].add_done_callback(ended)
        return self._running[name]

    async def _shared(self, entry: str, work: Callable[[], Coroutine[Any, Any, T]]) -> T:
        """Run work once for all who ask at the same time. A failure is not remembered."""
        return await asyncio.shield(self._start(entry, work))

    async def _make(self, entry: str, spec: SandboxSpec, wanted: str) -> Layout:
        if not (image := await inspect_image(self._engine, spec.image_id or "")):
            raise image_removed(spec.image_id)
        declared = sorted(
            {
                posixpath.normpath(f"/{path.lstrip('/')}")
                for path in (image.get("Config") or {}).get("Volumes") or ()
            }
        )
        plan = await self._plan(image, spec.user, spec.workspace, declared, wanted)
        layout = self._layout(image, plan)
        if plan.volumes:
            body = self._programs.copier("volumes.seed", layout.image, layout.env, entry, layout.runtime)
            layout.seed_bytes = await self._programs.copy(body, sources=plan.volumes, changes=plan.seeded)
        return layout

    def _layout(self, image: Json, plan: _Plan) -> Layout:
        return Layout(
            **plan.model_dump(exclude={"home", "seeded"}),
            image=image["Id"],
            image_names=names_of(image),
            env=configuration.environment(image, plan.home),
            labels=dict.fromkeys({labels.SESSION} & {*((image.get("Config") or {}).get("Labels") or ())}, ""),
            is_read_only=self._settings.read_only_root and not plan.in_layer,
            runtime=self._settings.runtime,
        )

    async def _plan(
        self, image: Json, user: str | None, workspace: str, required: list[str], wanted: str
    ) -> _Plan:
        platform = f"{image.get('Os') or 'unknown'}/{image.get('Architecture') or 'unknown'}"
        if platform != (native := f"linux/{self._programs.kit.architecture}"):
            raise SpecRefused(
                f"The image is for {platform}, and this host runs {native}. Use one built for it."
            )
        env = configuration.environment(image)
        body = self._programs.as_user("volumes.plan", image["Id"], env, user, self._settings.runtime)
        try:
            answer: _Plan | _Refusal = TypeAdapter(_Plan | _Refusal).validate_python(
                await self._programs.run(
                    body, _PROBE_TIMEOUT_S, workspace=workspace, required=required, wanted=wanted
                )
            )
        except (ProgramFailed, ValidationError) as failure:
            raise SpecRefused(f"Toolbay's agent can't run in this image. {failure}") from failure
        except EngineRefusal as refusal:
            if _UNKNOWN_USER.search(refusal.reason):
                raise SpecRefused(
                    f"The image has no user {user or image['Config']['User']!r}. Give a user and group "
                    "that it knows by name, or any by number."
                ) from refusal
            if refusal.status == 400:
                raise SpecRefused(f"The engine can't run this image: {refusal.reason}") from refusal
            raise
        if isinstance(answer, _Refusal):
            raise SpecRefused(
                f"No session can have the workspace {workspace} in this image: {answer.refusal}. "
                "Choose another workspace, user or image."
            )
        return answer


def image_removed(image_id: str | None) -> ImageUnavailable:
    return ImageUnavailable(f"The image {image_id} is no longer on the engine. Ask for it by name.")
