"""Pulls and builds under a Docker configuration that names a credential helper."""

import base64
import json
import os

import pytest

from tests.service.backends.driving import new_id
from tests.support.images import busybox_image
from tests.support.parts import engine
from tests.support.registry import serving_registry
from toolbay.backends.docker import logins
from toolbay.backends.docker.default_image import DefaultImage
from toolbay.backends.docker.images import pull_image
from toolbay.backends.errors import ImageUnavailable

pytestmark = pytest.mark.anyio

BROKEN = {
    "is not on PATH": None,
    "exited with code 3": "echo the private keyring is locked; exit 3",
    "not a login": "echo private",
}


@pytest.fixture
def configure(tmp_path, monkeypatch):
    """Makes a shell script the helper `test`, and that the `credsStore`."""

    def configure_(script, **config):
        if script:
            (helper := tmp_path / "docker-credential-test").write_text(f"#!/bin/sh\n{script}\n")
            helper.chmod(0o755)
        (tmp_path / "config.json").write_text(json.dumps({"credsStore": "test"} | config))
        monkeypatch.setenv("DOCKER_CONFIG", str(tmp_path))
        monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")

    return configure_


@pytest.fixture
def registry(own_engine):
    with serving_registry() as server:
        yield server


@pytest.mark.e2e
@pytest.mark.parametrize("fault", BROKEN)
async def test_with_a_broken_helper_a_public_image_is_pulled_and_a_refusal_names_the_helper(
    own_engine, registry, configure, fault
):
    configure(BROKEN[fault])
    registry.password = "right"
    with pytest.raises(ImageUnavailable, match=f"docker-credential-test .*{fault}") as refusal:
        await pull_image(own_engine, registry.name)
    assert "private" not in str(refusal.value)

    registry.password = None
    image = await pull_image(own_engine, registry.name)
    assert (await pull_image(own_engine, f"{registry.name}@{registry.digest}")).id == image.id


@pytest.mark.e2e
async def test_a_helpers_login_opens_a_private_image(own_engine, registry, configure):
    login = json.dumps({"Username": "me", "Secret": "right"})
    configure(f"[ \"$1 $(cat)\" = 'get {registry.name.partition('/')[0]}' ] && echo '{login}'")
    registry.password = "right"
    assert f"{registry.name}:latest" in (await pull_image(own_engine, registry.name)).names


@pytest.mark.e2e
async def test_a_digest_that_the_engine_has_still_needs_the_registrys_permission(own_engine, registry):
    await pull_image(own_engine, name := f"{registry.name}@{registry.digest}")
    registry.password = "right"
    with pytest.raises(ImageUnavailable):
        await pull_image(own_engine, name)


@pytest.mark.e2e
@pytest.mark.parametrize("fault", ["is not on PATH", "exited with code 3"])
async def test_the_default_image_is_built_with_a_broken_helper(own_engine, configure, monkeypatch, fault):
    image = DefaultImage(own_engine, busybox_image())
    dockerfile = f"ARG BASE\nFROM ${{BASE}}\nLABEL test={(label := new_id())}\n"
    monkeypatch.setattr(DefaultImage, "_dockerfile", dockerfile.encode())
    configure(BROKEN[fault])
    built = await image.ensure(print)
    engine().api.remove_image(image.name)
    assert built["Config"]["Labels"]["test"] == label


def test_a_helper_that_hangs_gives_way_to_the_login_in_the_file(configure, monkeypatch):
    monkeypatch.setattr(logins, "HELPER_TIMEOUT_S", 0.05)
    configure("exec sleep 600", auths={"example.com": {"auth": base64.b64encode(b"me:right").decode()}})
    login, failure = logins.saved_login("example.com/app")
    assert (login["username"], login["password"]) == ("me", "right")
    assert "docker-credential-test gave no answer" in str(failure)


def test_a_helper_with_no_login_has_not_failed(configure):
    configure("echo credentials not found in native keychain; exit 1")
    assert logins.saved_login("debian") == (None, None)


def test_a_registrys_own_helper_wins_and_may_give_a_token(configure):
    token = json.dumps({"Username": "<token>", "Secret": "t"})
    configure(f"echo '{token}'", credsStore="absent", credHelpers={"example.com": "test"})
    assert logins.saved_login("example.com/app") == (
        {"serveraddress": "example.com", "identitytoken": "t"},
        None,
    )
