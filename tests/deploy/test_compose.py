"""The service's own image, brought up by compose.yaml."""

import contextlib
import json
import os
import re
import secrets
import shutil
import ssl
import subprocess
from pathlib import Path

import certifi
import docker.errors
import httpx
import pytest
import yaml

from tests.deploy.programs import ROOT, find_program, run
from tests.support.box import Box
from tests.support.images import derived_image
from tests.support.parts import engine, eventually
from tests.support.server import free_port, remove_leftovers


@pytest.fixture
def base():
    """Stands in for Python's public image: the default sandbox image, with this machine's way to an index."""
    trusted = Path(os.environ.get("PIP_CERT") or ssl.get_default_verify_paths().cafile or certifi.where())
    lines = ["COPY trusted.pem /etc/", "ENV PIP_CERT=/etc/trusted.pem"]
    if index := os.environ.get("PIP_INDEX_URL"):
        lines.append(f"ENV PIP_INDEX_URL={json.dumps(index)}")
    name = derived_image(lines, files={"trusted.pem": trusted.read_bytes()})
    # The tag keeps the slow layers cached after the test has removed its own image.
    engine().images.build(
        path=str(ROOT),
        target="runtime",
        tag="toolbay-test:service-runtime",
        buildargs={"BASE": name},
        network_mode="host",
        rm=True,
        forcerm=True,
    )
    return name


class Stack:
    def __init__(self, directory, base):
        self.project = f"toolbay-test-{secrets.token_hex(4)}"
        self.port = free_port()
        self.instance = None
        override = {"image": self.project, "build": {"args": {"BASE": base}, "network": "host"}}
        (directory / "override.yaml").write_text(json.dumps({"services": {"toolbay": override}}))
        (directory / "env").write_text(f"TOOLBAY_PORT={self.port}\n")
        self.command = [
            *compose_command(),
            *("--project-name", self.project, "--env-file", directory / "env"),
            *("--file", ROOT / "compose.yaml", "--file", directory / "override.yaml"),
        ]

    def __call__(self, *arguments, **variables):
        env = {name: value for name, value in os.environ.items() if not name.startswith("TOOLBAY_")}
        # BuildKit would not see the layers that the classic builder has cached.
        return run(*self.command, *arguments, env=env | {"DOCKER_BUILDKIT": "0"} | variables)

    def container(self):
        [found] = engine().containers.list(
            all=True, filters={"label": f"com.docker.compose.project={self.project}"}
        )
        return found

    def client(self, key=None):
        headers = {"Authorization": f"Bearer {key}"} if key else {}
        return httpx.Client(
            base_url=f"http://127.0.0.1:{self.port}", headers=headers, timeout=120, trust_env=False
        )

    def wait_until_ready(self):
        def ready():
            assert self.container().attrs["RestartCount"] == 0, self("logs")
            with contextlib.suppress(httpx.TransportError), self.client() as http:
                response = http.get("/readyz")
                return response.is_success and response.json()["instance"]

        self.instance = eventually(ready, patience_s=120)


def compose_command():
    plugin = ["docker", "compose"]
    if shutil.which("docker") and subprocess.run([*plugin, "version"], capture_output=True).returncode == 0:
        return plugin
    return [find_program("docker-compose")]


@pytest.fixture
def stack(tmp_path, base):
    stack = Stack(tmp_path, base)
    try:
        stack("build")
        yield stack
    finally:
        stack("down", "--volumes")
        if stack.instance:
            remove_leftovers(stack.instance)
        with contextlib.suppress(docker.errors.ImageNotFound):
            engine().images.remove(stack.project)


@pytest.mark.e2e
def test_the_stack_serves_sessions_and_keeps_them_when_its_container_is_replaced(stack):
    stack("up", "--detach")
    stack.wait_until_ready()
    key = stack("exec", "-T", "toolbay", "cat", "/data/api_key").strip()
    assert key not in stack("logs", "--no-color")
    with stack.client(key) as http:
        box = Box(http, http.post("/v1/sessions", json={}).raise_for_status().json())
        box.ok("write", path="kept.txt", content="before\n")
        assert box.sh("cat kept.txt").strip() == "before"

    service = stack.container()
    assert service.ports == {"8750/tcp": [{"HostIp": "127.0.0.1", "HostPort": str(stack.port)}]}
    status = service.exec_run(["cat", "/proc/1/status"]).output.decode()
    assert re.search(r"^Uid:(\t8750){4}$", status, re.MULTILINE)
    eventually(lambda: stack.container().attrs["State"]["Health"]["Status"] == "healthy", patience_s=60)
    stack("stop")
    assert stack.container().attrs["State"]["ExitCode"] == 0

    stack("up", "--detach", TOOLBAY_API_KEY="given-key")
    stack.wait_until_ready()
    assert stack.container().id != service.id
    with stack.client("given-key") as http:
        box = Box(http, box.session)
        assert box.get("kept.txt") == b"before\n"
        box.delete()


def test_the_postgresql_profile_shares_a_socket_and_nothing_else(tmp_path):
    url = "postgresql://toolbay@/toolbay?host=/var/run/postgresql"
    services = yaml.safe_load(
        Stack(tmp_path, "none")("--profile", "postgresql", "config", TOOLBAY_DATABASE_URL=url)
    )
    toolbay, database = (services["services"][name] for name in ("toolbay", "postgresql"))
    assert (toolbay["environment"]["TOOLBAY_DATABASE_URL"], database["network_mode"]) == (url, "none")
    assert all("postgresql-socket" in str(each["volumes"]) for each in (toolbay, database))
