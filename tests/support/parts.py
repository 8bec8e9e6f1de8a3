"""The real parts that tests need. In CI a missing one fails; elsewhere its tests skip."""

import functools
import os
import shutil
import subprocess
import time

import docker
import pytest

from tests.cluster import access

ENGINE_VARIABLE = "TEST_ENGINE"
"""Has the name of the private engine that the tests run on, under `make test-engines`."""

is_fast_run = False


def need_e2e():
    assert not is_fast_run, "this test needs a server, an engine, a database or a browser: mark it e2e"


def missing(reason):
    if os.environ.get("CI"):
        pytest.fail(reason, pytrace=False)
    pytest.skip(reason)


def need_program(name):
    return shutil.which(name) or missing(f"{name} is not installed")


def need_backend(name):
    need_e2e()
    if reason := _backend_fault(name):
        missing(reason)


def is_podman():
    return os.environ.get(ENGINE_VARIABLE) == "podman"


def need_bridge():
    """Skip unless the engine has a bridge that can isolate containers. Even in CI, a private one has none."""
    need_backend("docker")
    options = [network["Options"] or {} for network in engine().api.networks() if network["Name"] == "bridge"]
    if not any("com.docker.network.bridge.enable_icc" in each for each in options):
        (pytest.skip if ENGINE_VARIABLE in os.environ else missing)("the engine has no bridge network")


@functools.cache
def engine():
    return docker.from_env(version="auto", timeout=300)


@functools.cache
def _backend_fault(name):
    if name == "kubernetes":
        return None if access.ADMIN_VARIABLE in os.environ else "there is no cluster: run make test-cluster"
    if name == "docker":
        try:
            engine().ping()
        except Exception as error:
            return f"no Docker engine answers: {error}"
        return None
    for program in ("bwrap", "rg"):
        if not shutil.which(program):
            return f"{program} is not installed"
    probe = subprocess.run(["bwrap", "--unshare-all", "--ro-bind", "/", "/", "true"], capture_output=True)
    return f"bubblewrap can't make a sandbox here: {probe.stderr.decode()}" if probe.returncode else None


def eventually(check, patience_s=30):
    """Poll until `check` returns something true, and return that. The patience only guards against a hang."""
    deadline = time.monotonic() + patience_s
    while not (result := check()):
        assert time.monotonic() < deadline, f"still {result!r} after {patience_s} s"
        time.sleep(0.05)
    return result
