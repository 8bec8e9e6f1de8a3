"""The one image and the one network that every contestant uses."""

import contextlib
import hashlib
import os
import secrets
import subprocess
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import docker
import docker.errors

from tests.support.parts import ENGINE_VARIABLE

IS_PRIVATE_ENGINE = ENGINE_VARIABLE in os.environ
"""An engine of `tests.engines`, which has no bridge, in a network namespace with only a loopback."""

_ROOT = Path(__file__).parents[2]
_PINS = _ROOT / "bench" / "requirements.txt"
_DOCKERFILE = """FROM {base}
COPY rex /opt/rex
COPY swerex-remote /usr/local/bin/
"""
_LAUNCHER = """#!/usr/bin/python3
import os, sys
sys.path.insert(0, "/opt/rex")
sys.argv += os.environ.get("REX_OPTIONS", "").split()
from swerex.server import main
main()
"""


@dataclass(frozen=True)
class Stage:
    client: docker.DockerClient
    image: str
    network: str | None
    """Publishes ports on loopback alone. SWE-ReX would otherwise listen on every address.

    A private engine has none.
    """
    labels: dict[str, str]


@contextlib.contextmanager
def open_stage(base: str) -> Iterator[Stage]:
    """`base` is Toolbay's default image. SWE-ReX's server is added to it."""
    client, run = docker.from_env(timeout=600), secrets.token_hex(6)
    labels = {"toolbay.bench": run}
    image = _image(client, base)
    options = {"com.docker.network.bridge.host_binding_ipv4": "127.0.0.1"}
    network = None if IS_PRIVATE_ENGINE else f"toolbay-bench-{run}"
    if network:
        client.networks.create(network, options=options, labels=labels)
    try:
        yield Stage(client, image, network, labels)
    finally:
        for container in client.api.containers(all=True, filters={"label": f"toolbay.bench={run}"}):
            with contextlib.suppress(docker.errors.APIError):
                client.api.remove_container(container["Id"], force=True, v=True)
        if network:
            client.api.remove_network(network)


def _image(client: docker.DockerClient, base: str) -> str:
    inputs = f"{client.images.get(base).id}{_DOCKERFILE}{_LAUNCHER}{_PINS.read_text()}"
    name = f"toolbay-bench:{hashlib.sha256(inputs.encode()).hexdigest()[:16]}"
    with contextlib.suppress(docker.errors.ImageNotFound):
        client.images.get(name)
        return name
    asking = ["python3", "-c", "import sys; print('%d.%d' % sys.version_info[:2])"]
    version = client.containers.run(base, asking, remove=True, network_mode="none").decode().strip()
    with tempfile.TemporaryDirectory() as directory:
        install = ["pip", "install", "--quiet", "--compile-bytecode", "--python-version", version]
        target = ["--target", f"{directory}/rex", "--constraint", str(_PINS), "swe-rex"]
        if IS_PRIVATE_ENGINE:
            # No registry can be reached from there. A run on the machine's own engine fills uv's cache.
            install.append("--offline")
        subprocess.run([_ROOT / "scripts" / "uv.sh", *install, *target], check=True)
        Path(directory, "Dockerfile").write_text(_DOCKERFILE.format(base=base))
        Path(directory, "swerex-remote").write_text(_LAUNCHER)
        Path(directory, "swerex-remote").chmod(0o755)
        client.images.build(path=directory, tag=name, rm=True)
    return name
