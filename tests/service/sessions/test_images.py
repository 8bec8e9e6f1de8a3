import pytest

from tests.support.parts import engine
from tests.support.registry import serving_registry
from tests.support.tenants import refusal
from toolbay.backends.image_names import repository_of
from toolbay.sessions.images import is_allowed


@pytest.fixture
def registry():
    with serving_registry() as server:
        server.password = "private-password"
        yield server


def tenant(accounts, registry, password=None, **quota):
    logins = {registry.name.partition("/")[0]: {"username": "me", "password": password}} if password else {}
    return accounts.tenant(quota={"images": ["*"], "allow_root": True} | quota, registries=logins)[1]


def test_a_private_pull_is_out_of_other_tenants_reach_by_name_and_by_id(registry, accounts):
    server = accounts.server
    owner = tenant(accounts, registry, registry.password)
    assert server.session(owner, image=registry.name).get("/note") == registry.text.encode()
    image_id = engine().api.inspect_image(registry.name)["Id"]
    assert server.session(owner, image=image_id).get("/note") == registry.text.encode()

    names = [registry.name, f"{registry.name}:latest", f"{registry.name}@{registry.digest}", image_id]
    for stranger in (tenant(accounts, registry), tenant(accounts, registry, "a-wrong-password"), server.http):
        for name in [*names, image_id.removeprefix("sha256:")[:12]]:
            response = stranger.post("/v1/sessions", json={"image": name})
            assert refusal(response) == (422, "image_unavailable"), name
    server.session(tenant(accounts, registry, registry.password), image=registry.name)


def test_an_image_that_was_pulled_over_the_size_cap_is_removed_again(registry, accounts):
    owner = tenant(accounts, registry, registry.password, image_size_mb=0)
    assert refusal(owner.post("/v1/sessions", json={"image": registry.name})) == (403, "not_allowed")
    assert engine().api.images(registry.name) == []


@pytest.mark.parametrize(
    ("pattern", "name", "allowed"),
    [
        ("python", "python:3.12", True),
        ("python:3.*", "docker.io/library/python:3.12-slim", True),
        ("python:latest", "python", True),
        ("python:3.*", "python", False),
        ("python", "python-extra", False),
        ("python*", "python.example.com/x", False),
        ("python", "example.com/python", False),
        ("example.com/team/*", "example.com/team/app:1", True),
        ("example.com/team/*", "example.com/teammate/app", False),
        ("example.com/*", "example.com.example.org/app", False),
        ("*", "example.com/app", True),
    ],
)
def test_a_pattern_allows_what_it_says(pattern, name, allowed):
    assert is_allowed(name, [pattern]) is allowed


def test_every_spelling_of_a_repository_is_the_same_one():
    names = ["app", "app:1", "library/app", "docker.io/app", "index.docker.io/library/app@sha256:00"]
    assert set(map(repository_of, names)) == {"docker.io/library/app"}
    assert repository_of("example.com:5000/app:1") == "example.com:5000/app"
