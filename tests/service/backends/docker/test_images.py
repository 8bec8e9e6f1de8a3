"""Real pulls, from a registry that the test serves on loopback."""

import pytest

from tests.support.registry import serving_registry
from tests.support.server import free_port
from toolbay.backends.docker.images import parse_name
from toolbay.backends.errors import ImageUnavailable
from toolbay.schemas.sandboxes import RegistryLogin

pytestmark = pytest.mark.anyio


@pytest.fixture
async def registry(docker):
    with serving_registry() as server:
        yield server
        await docker.clear()


@pytest.mark.e2e
async def test_a_name_with_no_tag_pulls_latest_and_the_image_runs(docker, registry):
    assert await docker.backend.find_image(registry.name) is None
    image = await docker.backend.pull_image(registry.name)
    assert await docker.backend.find_image(f"{registry.name}:latest") == image
    assert await (await docker.start(registry.name)).sh("echo $(</note)") == registry.text


@pytest.mark.e2e
async def test_a_digest_wins_over_a_tag(docker, registry):
    image = await docker.backend.pull_image(f"{registry.name}:absent@{registry.digest}")
    assert await docker.backend.find_image(f"{registry.name}@{registry.digest}") == image


@pytest.mark.e2e
async def test_a_private_image_needs_its_login(docker, registry):
    registry.password = "right"
    for login in (None, RegistryLogin(username="me", password="wrong")):
        with pytest.raises(ImageUnavailable):
            await docker.backend.pull_image(registry.name, login)
    image = await docker.backend.pull_image(registry.name, RegistryLogin(username="me", password="right"))
    assert await docker.backend.find_image(registry.name) == image


@pytest.mark.e2e
async def test_a_failure_late_in_a_pull_is_reported_with_its_cause(docker, registry):
    registry.files[registry.layer_path] = bytes(len(registry.files[registry.layer_path]))
    with pytest.raises(ImageUnavailable, match=r"The engine said: .*(verification|[Dd]igest)"):
        await docker.backend.pull_image(registry.name)


@pytest.mark.e2e
async def test_a_missing_tag_and_a_silent_registry_are_unavailable_images(docker, registry):
    for name in (f"{registry.name}:absent", f"127.0.0.1:{free_port()}/app"):
        with pytest.raises(ImageUnavailable, match=f"{name} can't be pulled"):
            await docker.backend.pull_image(name)


@pytest.mark.e2e
async def test_a_name_is_neither_a_path_nor_the_start_of_an_id(docker):
    image = await docker.backend.find_image(docker.backend.default_image())
    for name in (f"x/../{image.id}", f"{image.id}/json?", image.id.removeprefix("sha256:")[:4]):
        assert await docker.backend.find_image(name) is None


@pytest.mark.parametrize(
    "name", ["", "Upper", "a b", "a//b", "a/../b", "a:", "a?b", "a\n", "\u00e9", "a" * 600]
)
def test_invalid_names_are_recognised(name):
    assert parse_name(name) is None


@pytest.mark.parametrize(
    ("name", "parts"),
    [
        ("python", ("python", "latest")),
        ("a__b/c--d.e:V1.2_x", ("a__b/c--d.e", "V1.2_x")),
        ("Example.com:5000/team/app", ("Example.com:5000/team/app", "latest")),
        ("[::1]:5000/app:1", ("[::1]:5000/app", "1")),
    ],
)
def test_a_port_is_told_from_a_tag(name, parts):
    assert parse_name(name) == parts
