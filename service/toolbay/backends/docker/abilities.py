"""Finds out what an engine's host really does, by trying wherever its own word is not enough."""

import json

from toolbay.backends.base import Progress
from toolbay.backends.docker import configuration, images
from toolbay.backends.docker.configuration import Abilities
from toolbay.backends.docker.containers import ProgramFailed
from toolbay.backends.docker.engine import CALL_TIMEOUT_S, Engine, EngineRefusal, Json
from toolbay.backends.docker.programs import Programs
from toolbay.backends.errors import BackendUnavailable

_QUOTA_DRIVERS = ("btrfs", "devicemapper", "overlay", "overlay2", "zfs")
_UNENFORCED = {"MemoryLimit": "memory", "CpuCfsQuota": "CPU", "PidsLimit": "process"}
_TRIAL_QUOTA_MB = 16
_OVER_QUOTA = ("quota exceeded", "no space left")


def check_runtime(info: Json, runtime: str | None) -> None:
    known = info.get("Runtimes") or {}
    # A containerd shim, such as io.containerd.kata.v2, works without being listed.
    if runtime and "." not in runtime and runtime not in known:
        raise BackendUnavailable(
            f"docker.runtime is {runtime!r}, and the engine has only these: {', '.join(known)}."
        )


async def find_abilities(
    engine: Engine, info: Json, programs: Programs, runtime: str | None, progress: Progress
) -> Abilities:
    for flag, resource in _UNENFORCED.items():
        if info.get(flag) is False:
            progress(f"Warning: this engine's host does not enforce {resource} limits")
    image = (await programs.default_image.ensure(progress))["Id"]
    runtime_name = runtime or info.get("DefaultRuntime")
    keeps_layer = configuration.is_native(runtime_name) or await _keeps_layer(programs, image, runtime)
    if not keeps_layer:
        progress(f"Warning: {forgetful_runtime(runtime_name)} Sessions that could write there are refused.")
    if is_podman := await images.is_podman(engine):
        progress(
            "Warning: on Podman a sandbox's processes end with the service, and there can be no replicas"
        )
    return Abilities(
        is_podman=is_podman,
        cpus=info["NCPU"],
        limits_cpus=info.get("CpuCfsQuota") is not False,
        limits_disk=keeps_layer
        and info["Driver"] in _QUOTA_DRIVERS
        and await _enforces_quota(programs, image, info["Driver"]),
        keeps_layer=keeps_layer,
    )


def forgetful_runtime(name: str | None) -> str:
    return (
        f"The runtime {name or 'of this engine'} loses all changes outside a sandbox's volumes at each stop. "
        "With gVisor, add --overlay2=none to its arguments."
    )


async def _keeps_layer(programs: Programs, image: str, runtime: str | None) -> bool:
    body = programs.as_user("trials.has_run_before", image, [], "0:0", runtime)
    try:
        async with programs.container(body) as container_id:
            for _ in range(2):
                answer = await programs.containers.ask(container_id, {}, CALL_TIMEOUT_S)
                await programs.containers.kill(container_id)
    except ProgramFailed as failure:
        raise BackendUnavailable(f"Toolbay's programs don't run under this runtime. {failure}") from failure
    return bool(json.loads(answer))


async def _enforces_quota(programs: Programs, image: str, driver: str) -> bool:
    """Whether a layer's size limit stops a write. The containerd store accepts one, and ignores it."""
    body = programs.as_user("trials.is_refused", image, [], "0:0", None)
    try:
        if driver == "devicemapper":
            # Each layer is a file system of that size, which can't be smaller than the driver's base.
            body["HostConfig"]["StorageOpt"] = {"size": "10240M"}
            async with programs.container(body):
                return True
        body["HostConfig"]["StorageOpt"] = {"size": f"{_TRIAL_QUOTA_MB}M"}
        return bool(await programs.run(body, CALL_TIMEOUT_S, size_mb=3 * _TRIAL_QUOTA_MB))
    except (EngineRefusal, ProgramFailed) as error:
        # Some drivers count the image, which is over this limit before anything is written.
        return any(words in str(error).lower() for words in _OVER_QUOTA)
