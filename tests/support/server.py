"""A real `toolbay serve`, in a process of its own."""

import contextlib
import json
import os
import re
import signal
import socket
import sqlite3
import subprocess
import sys
from pathlib import Path

import docker.errors
import httpx

from tests.cluster import access
from tests.support.box import Box
from tests.support.forking import Forked
from tests.support.parts import engine, eventually
from tests.support.postgres import postgres, query

API_KEY = "test-key-0123456789abcdef"
TOOLBAY = (sys.executable, "-m", "toolbay")


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def remove_leftovers(instance):
    """Remove the containers, networks and snapshots that carry one instance's label."""
    filters = {"label": f"toolbay.instance={instance}"}

    def remove_all_but_images():
        for label in ("toolbay.instance", "toolbay.store"):
            for container in engine().api.containers(all=True, filters={"label": f"{label}={instance}"}):
                with contextlib.suppress(docker.errors.APIError):
                    engine().api.remove_container(container["Id"], force=True, v=True)
        # The engine may still be making or removing a container for a server that has ended.
        with contextlib.suppress(docker.errors.APIError):
            for network in engine().api.networks(filters=filters):
                engine().api.remove_network(network["Id"])
            for volume in engine().api.volumes(filters=filters)["Volumes"] or ():
                if {"toolbay.store", "toolbay.snapshot"} & volume["Labels"].keys():
                    engine().api.remove_volume(volume["Name"])
            return True

    eventually(remove_all_but_images, patience_s=60)
    for image in engine().api.images(name=f"toolbay-snapshot-{instance}-base"):
        for tag in image["RepoTags"]:
            if f"toolbay-snapshot-{instance}-base:" in tag:
                with contextlib.suppress(docker.errors.APIError):
                    engine().api.remove_image(tag, noprune=True)
    for image in engine().api.images(filters=filters):
        with contextlib.suppress(docker.errors.APIError):
            engine().api.remove_image(image["Id"], force=True)


class Server:
    """Settings are given by name, as in `Server(dir, "docker", allow_bridge=True)`; None leaves one unset."""

    store = "sqlite"
    """Of a server that is given no `database_url`. Pytest's `--store` sets it."""

    def __init__(self, directory, backend, *, command=TOOLBAY, env=None, **settings):
        self.backend = backend
        self.directory = Path(directory)
        self.data_dir = self.directory / "data"
        self.log_path = self.directory / "server.log"
        self.port = free_port()
        self.url = f"http://127.0.0.1:{self.port}"
        self.command = command
        self.env = env or {}
        self.settings = {
            "api_key": API_KEY,
            "backend": backend,
            "data_dir": str(self.data_dir),
            "pool_size": 0,
        }
        if backend == "kubernetes":
            self.settings |= {"default_image": access.DEFAULT_IMAGE, "kubernetes": access.SETTINGS}
        if self.store == "postgres" and "database_url" not in settings:
            settings["database_url"] = postgres().new_database()
        self.settings |= settings
        self.instance = None
        self.process = None
        self.http = self.client(API_KEY)

    def client(self, key):
        return httpx.Client(
            base_url=self.url, headers={"Authorization": f"Bearer {key}"}, timeout=120, trust_env=False
        )

    def start(self):
        env = {name: value for name, value in os.environ.items() if not name.startswith("TOOLBAY_")}
        for name, value in self.settings.items():
            if value is not None:
                env[f"TOOLBAY_{name.upper()}"] = value if isinstance(value, str) else json.dumps(value)
        self.process = self._spawn(["serve", "--port", str(self.port)], env | self.env)
        # The first start on an engine builds the default image.
        self.instance = eventually(self._ready, patience_s=900)["instance"]
        return self

    def stop(self, number=signal.SIGTERM):
        self.process.send_signal(number)
        self.process.wait(60)

    def log(self):
        return self.log_path.read_text()

    def session(self, http=None, **body):
        http = http or self.http
        response = http.post("/v1/sessions", json=body)
        assert response.status_code == 201, response.text
        return Box(http, response.json())

    def sql(self, statement):
        """Run a statement on the server's store, behind its back."""
        if url := self.settings.get("database_url"):
            return query(url, statement)
        with contextlib.closing(sqlite3.connect(self.data_dir / "toolbay.db", isolation_level=None)) as link:
            return link.execute(statement).fetchall()

    def stored_bytes(self):
        """All that the store holds."""
        if not self.settings.get("database_url"):
            return b"".join(path.read_bytes() for path in self.data_dir.glob("toolbay.db*"))
        tables = self.sql("SELECT tablename FROM pg_tables WHERE schemaname = 'public'")
        return repr([self.sql(f"SELECT * FROM {name}") for (name,) in tables]).encode()

    def pooled(self):
        """How many sandboxes the pools have ready."""
        found = re.findall(
            r"^toolbay_pooled_sandboxes.* (\S+)$", self.http.get("/metrics").text, re.MULTILINE
        )
        return sum(map(float, found))

    def containers(self):
        return engine().api.containers(all=True, filters={"label": f"toolbay.instance={self.instance}"})

    def __enter__(self):
        try:
            return self.start()
        except BaseException:
            self.__exit__()
            raise

    def __exit__(self, *_):
        self.http.close()
        try:
            self.stop()
        finally:
            self.process.kill()
            if self.instance and self.backend == "docker":
                remove_leftovers(self.instance)
            elif self.instance and self.backend == "kubernetes":
                access.remove_leftovers(self.instance)

    def _spawn(self, arguments, env):
        # Variables may decide what is imported, and a benchmark must see the memory of a real start.
        if self.command is TOOLBAY and not self.env and "PYTEST_VERSION" in os.environ:
            return Forked(arguments, self.directory, env, self.log_path)
        with self.log_path.open("ab") as log:
            return subprocess.Popen(
                [*self.command, *arguments],
                cwd=self.directory,
                env=env,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
            )

    def _ready(self):
        assert self.process.poll() is None, f"the server ended:\n{self.log()}"
        with contextlib.suppress(httpx.TransportError):
            response = self.http.get("/readyz")
            return response.json() if response.status_code == 200 else None


def toolbay_after(statements):
    """The `command` of a server that first runs these lines of Python."""
    return (
        sys.executable,
        "-c",
        f"{statements}\nimport runpy; runpy.run_module('toolbay', run_name='__main__')",
    )
