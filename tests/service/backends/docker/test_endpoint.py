import hashlib
import json

import pytest

from toolbay.backends.docker import endpoint as endpoints
from toolbay.backends.docker.endpoint import Tls, find_endpoint
from toolbay.backends.errors import BackendUnavailable
from toolbay.schemas.settings.backends import DockerSettings


@pytest.fixture
def find(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))

    def find_(host=None, tls_dir=None, **variables):
        settings = DockerSettings(host=host, tls_dir=tls_dir)
        return find_endpoint(settings, {"DOCKER_CONFIG": str(tmp_path)} | variables)

    return find_


def add_context(config_dir, name, host):
    folder = hashlib.sha256(name.encode()).hexdigest()
    meta = config_dir / "contexts/meta" / folder / "meta.json"
    meta.parent.mkdir(parents=True)
    meta.write_text(json.dumps({"Name": name, "Endpoints": {"docker": {"Host": host}}}))
    return config_dir / "contexts/tls" / folder / "docker"


def test_the_setting_wins_over_the_variable_the_context_and_the_default(find, tmp_path):
    assert find().url == "unix:///var/run/docker.sock"
    add_context(tmp_path, "desktop", "unix:///desktop.sock")
    add_context(tmp_path, "other", "unix:///other.sock")
    (tmp_path / "config.json").write_text('{"currentContext": "desktop"}')
    assert find().url == "unix:///desktop.sock"
    assert find(DOCKER_CONTEXT="other").url == "unix:///other.sock"
    assert find(DOCKER_HOST="tcp://example.com").url == "tcp://example.com:2375"
    assert find("tcp://[::1]:9", DOCKER_HOST="tcp://example.com").url == "tcp://[::1]:9"


@pytest.mark.parametrize("place", [".docker/run/docker.sock", ".docker/desktop/docker.sock"])
def test_docker_desktops_socket_is_used_while_the_usual_one_is_missing(find, tmp_path, monkeypatch, place):
    usual, desktop = tmp_path / "usual.sock", tmp_path / place
    monkeypatch.setattr(endpoints, "_DEFAULT_SOCKETS", (str(usual), *endpoints._DEFAULT_SOCKETS[1:]))
    assert find().socket_path == str(usual)
    desktop.parent.mkdir(parents=True)
    desktop.touch()
    assert find().socket_path == str(desktop)
    usual.touch()
    assert find().socket_path == str(usual)


def test_tls_comes_from_the_setting_the_variables_or_the_context(find, tmp_path):
    directory = add_context(tmp_path, "far", "tcp://example.com")
    directory.mkdir(parents=True)
    for name in ("ca.pem", "cert.pem", "key.pem"):
        (directory / name).touch()
    expected = Tls(f"{directory}/ca.pem", (f"{directory}/cert.pem", f"{directory}/key.pem"))
    for endpoint in (
        find("tcp://example.com", directory),
        find(DOCKER_HOST="tcp://example.com", DOCKER_TLS_VERIFY="1", DOCKER_CERT_PATH=str(directory)),
        find(DOCKER_CONTEXT="far"),
    ):
        assert (endpoint.port, endpoint.tls) == (2376, expected)


@pytest.mark.parametrize("host", ["ssh://me@example.com", "tcp://", "tcp://example.com:port", "/a/path"])
def test_a_host_of_another_kind_is_refused_with_the_kinds_that_work(find, host):
    with pytest.raises(BackendUnavailable, match="unix:///path nor tcp://host:port"):
        find(host)


def test_a_missing_context_or_tls_directory_is_named(find, tmp_path):
    with pytest.raises(BackendUnavailable, match="'lost'"):
        find(DOCKER_CONTEXT="lost")
    with pytest.raises(BackendUnavailable, match="not a directory"):
        find("tcp://example.com", tmp_path / "lost")
