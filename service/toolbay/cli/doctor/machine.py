"""Checks of the server's machine. They change nothing, and are safe beside a running server."""

import asyncio
import contextlib
import os
import shutil
import sqlite3
import time
from collections.abc import Iterator
from typing import Any

from toolbay.backends import bubblewrap
from toolbay.backends.docker import labels
from toolbay.backends.docker.default_image import DefaultImage
from toolbay.backends.docker.engine import Engine
from toolbay.backends.docker.images import find_image
from toolbay.backends.errors import BackendError
from toolbay.cli.doctor import postgres
from toolbay.cli.doctor.findings import Finding, fail, ok, warn
from toolbay.schemas.settings.root import Settings
from toolbay.store.sqlite import DATABASE_FILE

_ENFORCED = {"MemoryLimit": "memory", "SwapLimit": "swap", "CpuCfsQuota": "CPU", "PidsLimit": "process"}
_STORE_TIMEOUT_S = 10
_START_DOCKER = (
    "Start Docker and let this user reach it (the docker group), or name an engine in DOCKER_HOST."
)
_MADE_AT_STARTUP = "`toolbay serve` makes it when it starts."


def check(settings: Settings, serving_on: str | None) -> Iterator[Finding]:
    backend = serving_on or settings.backend
    if backend in ("auto", "docker"):
        try:
            yield from asyncio.run(_docker(settings))
        except BackendError as error:
            # A server that answers has an engine, even if this user can't reach it.
            yield (fail if backend == "docker" and not serving_on else warn)(
                "engine", str(error), _START_DOCKER
            )
        else:
            backend = "docker"
    if backend in ("auto", "local"):
        yield from _bubblewrap()
    yield (
        postgres.check(settings.database_url.get_secret_value())
        if settings.database_url
        else _store(settings)
    )
    yield _space(settings)


async def _docker(settings: Settings) -> list[Finding]:
    engine = Engine(settings.docker)
    try:
        info = await engine.call(lambda api: api.info())
        name = settings.default_image or DefaultImage(engine, settings.docker.base_image).name
        image = await find_image(engine, name)
        volumes = await engine.call(lambda api: api.volumes(filters={"label": labels.KIT}))
    finally:
        engine.close()
    parts = {volume["Labels"][labels.KIT] for volume in volumes.get("Volumes") or ()}
    return [
        _engine(info, settings.docker.runtime),
        ok("image", f"{name}, {image.size_bytes >> 20:,} MiB")
        if image
        else warn(
            "image",
            f"{name} is not on the engine yet",
            f"Run `docker pull {name}`." if settings.default_image else _MADE_AT_STARTUP,
        ),
        ok("kit", "The agent's volumes are on the engine")
        if parts >= {"runtime", "agent"}
        else warn("kit", "The agent's volumes are not on the engine yet", _MADE_AT_STARTUP),
        _limits(info),
    ]


def _engine(info: dict[str, Any], runtime: str | None) -> Finding:
    known = info.get("Runtimes") or {}
    if runtime and "." not in runtime and runtime not in known:
        fix = f"Register it in the engine's daemon.json, or set docker.runtime to one of {', '.join(known)}."
        return fail("engine", f"The engine has no runtime {runtime}", fix)
    rootless = ", rootless" * any("rootless" in option for option in info.get("SecurityOptions") or ())
    return ok(
        "engine",
        f"Docker {info.get('ServerVersion')}{rootless}, runtime {runtime or info.get('DefaultRuntime')}, "
        f"{info['NCPU']} CPUs, {info['MemTotal'] >> 20:,} MiB",
    )


def _limits(info: dict[str, Any]) -> Finding:
    if lacking := [name for flag, name in _ENFORCED.items() if info.get(flag) is False]:
        fix = "Boot the engine's host with cgroup v2. For rootless Docker, delegate the controllers."
        return warn("limits", f"The engine does not enforce {' or '.join(lacking)} limits", fix)
    return ok("limits", "The engine enforces memory, swap, CPU and process limits")


def _bubblewrap() -> Iterator[Finding]:
    try:
        bubblewrap.probe()
    except bubblewrap.BubblewrapUnusable as error:
        yield fail("bubblewrap", error.cause, error.fix)
    else:
        yield ok("bubblewrap", "It makes sandboxes from this machine's programs, with no image or kit")
        yield warn(
            "limits",
            "The local back end has no memory, CPU or process limits",
            "Use Docker for more than one tenant.",
        )


def _store(settings: Settings) -> Finding:
    path = settings.data_dir / DATABASE_FILE
    nearest = next(each for each in (path, *path.parents) if os.path.exists(each))
    if not os.access(nearest, os.R_OK | os.W_OK) or (nearest != path and not nearest.is_dir()):
        return fail(
            "store",
            f"This user can't keep a database in {nearest}",
            "Run as its owner, or name another --data-dir.",
        )
    if nearest != path:
        return ok("store", f"{path} is made at the first start")
    deadline = time.monotonic() + _STORE_TIMEOUT_S
    try:
        with contextlib.closing(sqlite3.connect(f"{path.as_uri()}?mode=ro", uri=True)) as database:
            database.set_progress_handler(lambda: time.monotonic() > deadline, 10_000)
            (verdict,) = database.execute("PRAGMA quick_check(1)").fetchone()
    except sqlite3.Error as error:
        if error.sqlite_errorname in ("SQLITE_INTERRUPT", "SQLITE_BUSY"):
            fix = "Stop the server, and run `PRAGMA quick_check` on it with sqlite3."
            return warn("store", f"{path} is too large or too busy to check in {_STORE_TIMEOUT_S} s", fix)
        verdict = str(error)
    if verdict != "ok":
        return fail(
            "store",
            f"{path} is damaged: {verdict}",
            "Stop the server, and restore the directory from a backup.",
        )
    return ok("store", f"{path} is sound")


def _space(settings: Settings) -> Finding:
    nearest = next(each for each in (settings.data_dir, *settings.data_dir.parents) if os.path.exists(each))
    free_mb = shutil.disk_usage(nearest).free >> 20
    detail = f"{free_mb:,} MiB free for {settings.data_dir}"
    if free_mb < settings.disk.min_free_mb:
        return fail(
            "disk", detail, f"Free some space, or lower disk.min_free_mb from {settings.disk.min_free_mb}."
        )
    return ok("disk", detail)
