"""Builds the default image, once for each engine."""

import asyncio
import collections
import functools
import hashlib
import json
import tempfile
from collections.abc import Iterator
from pathlib import Path

import docker

import toolbay_agent
from toolbay.backends.base import Progress
from toolbay.backends.docker import bootstrap, transfers
from toolbay.backends.docker.engine import Engine, EngineRefusal, Json
from toolbay.backends.docker.images import inspect_image, pull_image
from toolbay.backends.docker.lease import lease
from toolbay.backends.errors import BackendUnavailable, ImageUnavailable

_PUBLIC_BASE = f"debian:{bootstrap.SUITE}-slim"
_LOG_LINES = 20
_STEP_CHARACTERS = 100


class DefaultImage:
    """The default image, built on the operator's `base`, or `public_base`, or else a bootstrapped Debian."""

    def __init__(self, engine: Engine, base: str | None, public_base: str = _PUBLIC_BASE) -> None:
        self._engine = engine
        self._base = base
        self._public_base = public_base

    @functools.cached_property
    def name(self) -> str:
        inputs = self._dockerfile + (self._base or self._public_base).encode()
        return f"toolbay-sandbox:{hashlib.sha256(inputs).hexdigest()[:16]}"

    @functools.cached_property
    def _dockerfile(self) -> bytes:
        in_wheel = Path(__file__).with_name("Dockerfile")
        in_checkout = Path(toolbay_agent.__file__).parent.with_name("Dockerfile")
        return (in_wheel if in_wheel.exists() else in_checkout).read_bytes()

    async def ensure(self, progress: Progress) -> Json:
        """Build the image unless it is here, and describe it."""
        while not (image := await inspect_image(self._engine, self.name)):
            waiting = functools.partial(progress, "Waiting for another build of the default image")
            async with lease(self._engine, self.name.replace(":", "-build-"), waiting):
                if not await inspect_image(self._engine, self.name):
                    await self._build(await self.ensure_base(progress), progress)
        return image

    async def ensure_base(self, progress: Progress) -> str:
        """Pull or bootstrap a base image unless the engine has it, and return its name."""
        wanted = self._base or self._public_base
        if await inspect_image(self._engine, wanted):
            return wanted
        architecture = (await self._engine.call(lambda api: api.version()))["Arch"]
        bootstrapped = f"toolbay-base:{bootstrap.SUITE}-{architecture}"
        if not self._base and await inspect_image(self._engine, bootstrapped):
            return bootstrapped
        progress(f"Pulling {wanted}")
        try:
            await pull_image(self._engine, wanted)
        except ImageUnavailable as error:
            if self._base:
                raise BackendUnavailable(f"docker.base_image is not usable. {error}") from error
            progress(f"No registry gives {wanted}")
            await self._bootstrap(bootstrapped, architecture, progress)
            return bootstrapped
        return wanted

    async def _bootstrap(self, name: str, architecture: str, progress: Progress) -> None:
        loop = asyncio.get_running_loop()
        repository, tag = name.split(":")

        def report(line: str) -> None:
            loop.call_soon_threadsafe(progress, line)

        def make_and_import(api: docker.APIClient) -> Iterator[Json]:
            with tempfile.TemporaryDirectory(prefix="toolbay-base-") as directory:
                archive = bootstrap.make_root_archive(Path(directory), architecture, report)
                events = api.import_image(str(archive), repository, tag)
            return map(json.loads, events.splitlines())

        await self._engine.transfer(make_and_import)

    async def _build(self, base: str, progress: Progress) -> None:
        progress(f"Building the default image {self.name} on {base}, which takes a few minutes")
        log: collections.deque[str] = collections.deque(maxlen=_LOG_LINES)

        def on_event(event: Json) -> None:
            lines = event.get("stream", "").strip().splitlines()
            log.extend(lines)
            if lines and lines[0].startswith(("Step ", "STEP ")):
                progress(" ".join(lines[0].split())[:_STEP_CHARACTERS])

        try:
            await self._engine.transfer(
                lambda api: transfers.build(api, self._dockerfile, self.name, {"BASE": base}),
                on_event,
            )
        except EngineRefusal as refusal:
            lines = [f"The default image could not be built: {refusal.reason}", *log]
            raise BackendUnavailable("\n".join(lines)) from refusal
        if not await inspect_image(self._engine, self.name):
            raise BackendUnavailable("The build of the default image was cut short. Try again.")
