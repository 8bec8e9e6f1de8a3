"""What a release stored. `python -m tests.support.releases` keeps a sample for each new format."""

import contextlib
import io
import os
import sqlite3
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

from tests.support import ROOT
from tests.support.parts import missing
from tests.support.server import Server

FIRST_RELEASE = "b8aa1f2"
SAMPLES = Path(__file__).parents[1] / "service" / "store" / "released"

_TEN_YEARS_S = 3650 * 24 * 3600
SETTINGS = {
    "encryption_key": "the key of the samples, which hold nothing secret",
    "database_url": None,
    "lifetimes": {"stopped_retention_s": _TEN_YEARS_S, "idempotency_retention_s": _TEN_YEARS_S},
}
ONCE = {"json": {"command": "echo once >> once; echo first result"}, "headers": {"Idempotency-Key": "once"}}
_ENSURE_IMAGE = """
import asyncio
from toolbay.backends.docker import DockerSettings
from toolbay.backends.docker.default_image import DefaultImage
from toolbay.backends.docker.engine import Engine

async def main():
    image = DefaultImage(Engine(DockerSettings()), None)
    await image.ensure(print)
    print(image.name)

asyncio.run(main())
"""


def released_source(directory):
    """Unpack the first release from git history, and return the variables with which a server runs it."""
    made = subprocess.run(
        ["git", "-C", ROOT, "archive", FIRST_RELEASE, "service", "sandbox"], capture_output=True
    )
    if made.returncode:
        missing(f"git history lacks the release {FIRST_RELEASE}: {made.stderr.decode()}")
    with tarfile.open(fileobj=io.BytesIO(made.stdout)) as archive:
        archive.extractall(directory, filter="tar")
    return {"PYTHONPATH": f"{directory}/service:{directory}/sandbox"}


def released_image():
    """The name of the first release's default image, which its own code builds if the engine lacks it."""
    with tempfile.TemporaryDirectory() as directory:
        env = os.environ | released_source(directory)
        return subprocess.check_output([sys.executable, "-c", _ENSURE_IMAGE], env=env, text=True).split()[-1]


def unpack(sample, data_dir):
    with tarfile.open(sample) as archive:
        archive.extractall(data_dir, filter="tar")
    with contextlib.closing(sqlite3.connect(data_dir / "toolbay.db")) as database:
        database.executescript((data_dir / "store.sql").read_text())


def _fill(server):
    credential = {"name": "forge", "origin": "https://example.com", "secret": "a-stored-token"}
    server.http.post("/v1/credentials", json=credential).raise_for_status()
    key = server.http.post("/v1/keys", json={"role": "viewer", "expires_in_s": _TEN_YEARS_S})
    box = server.session(
        env={"GIVEN": "given"},
        secrets={"SECRET": "a-stored-secret"},
        labels={"sample": "yes"},
        policy={"rules": [{"command": "rm *", "decision": "deny"}]},
        budget={"calls": 1000},
        network={"mode": "allowlist", "allow": ["*.example.com"], "credentials": ["forge"]},
        checkpoints="auto",
    )
    box.ok("write", path="reader-key", content=key.raise_for_status().json()["key"])
    box.ok("write", path="src/note", content="first\n")
    box.request("POST", "/checkpoints", json={"label": "first"}).raise_for_status()
    box.ok("edit", path="src/note", old_string="first", new_string="second")
    box.request("POST", "/tools/bash", **ONCE).raise_for_status()
    box.sh("cd src; export CARRIED=carried; echo aardvark")
    box.request("POST", "/snapshots", json={"name": "kept"}).raise_for_status()
    box.request("POST", "/stop").raise_for_status()


def _keep():
    with tempfile.TemporaryDirectory() as directory, Server(directory, "local", **SETTINGS) as server:
        _fill(server)
        server.stop()
        ((revision,),) = server.sql("SELECT version_num FROM alembic_version")
        with contextlib.closing(sqlite3.connect(server.data_dir / "toolbay.db")) as database:
            dump = "\n".join(database.iterdump()).encode()
        SAMPLES.mkdir(exist_ok=True)
        with tarfile.open(SAMPLES / f"{revision}.tar.xz", "x:xz") as archive:
            (entry := tarfile.TarInfo("store.sql")).size = len(dump)
            archive.addfile(entry, io.BytesIO(dump))
            for name in ("local/sandboxes", "local/snapshots"):
                archive.add(server.data_dir / name, name, filter=lambda it: None if it.isfifo() else it)


if __name__ == "__main__":
    _keep()
