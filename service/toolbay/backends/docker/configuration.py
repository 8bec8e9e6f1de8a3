"""What the engine is asked for when a container is created. This module does no I/O."""

import json
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from datetime import datetime

from toolbay.backends.base import Description, SandboxSpec
from toolbay.backends.docker import labels
from toolbay.backends.docker.engine import Json
from toolbay_agent import layout

ROOT_CAPABILITIES = ("CHOWN", "DAC_OVERRIDE", "FOWNER", "KILL", "SETGID", "SETUID")
"""What it takes to install packages, give files away, and run and kill a command as another user."""

_HOSTNAME = "sandbox"
_MIB = 1024 * 1024
_MIN_CPUS = 0.01
# With these, an image would load its own code into the kit's programs.
_LOADER_PREFIXES = ("LD_", "GLIBC_TUNABLES", "GCONV_PATH", "LOCPATH", "OPENSSL_")


@dataclass(frozen=True, kw_only=True)
class Abilities:
    """What an engine's host can enforce."""

    cpus: int
    limits_cpus: bool
    limits_disk: bool


def hardened(image: Json, command: list[str], user: str | None, mounts: list[Json], *, as_root: bool) -> Json:
    """Configure a container that runs `command` as PID 1 with no network, whatever its image specifies."""
    return {
        "Image": image["Id"],
        "Entrypoint": command,
        "Cmd": [],
        "User": user or "",
        "WorkingDir": "/",
        "Hostname": _HOSTNAME,
        "Healthcheck": {"Test": ["NONE"]},
        # PID 1 handles no signal, so any other would only make a stop wait.
        "StopSignal": "SIGKILL",
        "OpenStdin": True,
        "StdinOnce": False,
        "Tty": False,
        "HostConfig": {
            "Init": False,
            "NetworkMode": "none",
            "ExtraHosts": [f"{_HOSTNAME}:127.0.0.1"],
            "IpcMode": "private",
            "CapDrop": ["ALL"],
            "CapAdd": ROOT_CAPABILITIES if as_root else [],
            "SecurityOpt": ["no-new-privileges"],
            "LogConfig": {"Type": "none"},
            "Mounts": mounts,
        },
    }


def limits(spec: SandboxSpec, abilities: Abilities) -> Json:
    fields: Json = {
        "Memory": spec.memory_mb * _MIB,
        "MemorySwap": spec.memory_mb * _MIB,
        "PidsLimit": spec.pids,
    }
    if abilities.limits_cpus:
        fields["NanoCpus"] = round(min(max(spec.cpus, _MIN_CPUS), abilities.cpus) * 1e9)
    if abilities.limits_disk:
        fields["StorageOpt"] = {"size": f"{spec.disk_mb}M"}
    return fields


def description(found: Json) -> Description:
    """Read back what a container, or an image that was committed from one, was made with."""
    found_labels, host = found["Config"]["Labels"], found.get("HostConfig", {})
    enforced = {
        "memory_mb": host.get("Memory", 0) // _MIB,
        "cpus": host.get("NanoCpus", 0) / 1e9,
        "pids": host.get("PidsLimit") or 0,
        "disk_mb": int((host.get("StorageOpt") or {}).get("size", "0").removesuffix("M")),
    }
    return Description(
        created_at=datetime.fromisoformat(found["Created"]),
        session_id=found_labels.get(labels.SESSION) or None,
        image_id=found_labels.get(labels.IMAGE) or found.get("Image") or found["Id"],
        workspace=found_labels.get(labels.WORKSPACE),
        user=found["Config"].get("User") or None,
        limits={name: value for name, value in enforced.items() if value},
        network="none" if host.get("NetworkMode", "none") == "none" else "bridge",
    )


def environment(image: Json, home: str | None = None) -> list[str]:
    """List the changes to the image's variables, with a note of what commands should see instead."""
    entries = (entry.partition("=") for entry in (image.get("Config") or {}).get("Env") or [])
    hidden = {name: value for name, is_set, value in entries if is_set and name.startswith(_LOADER_PREFIXES)}
    for_commands: Mapping[str, str | None] = {"OPENSSL_CONF": None} | hidden
    return [
        # A bare name unsets. An empty value is not enough: the loader only asks if some of these exist.
        *(name for name in hidden if name != "OPENSSL_CONF"),
        "OPENSSL_CONF=/dev/null",
        f"{layout.IMAGE_ENV_VARIABLE}={json.dumps(for_commands)}",
        *([f"HOME={home}"] if home else []),
    ]


def anonymous_volumes(paths: Iterable[str]) -> list[Json]:
    """Declare volumes that start with what the image has there, and are removed with their container."""
    return [{"Type": "volume", "Target": path} for path in sorted(set(paths))]
