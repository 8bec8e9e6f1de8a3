import contextlib
import itertools

import pytest
import trustme

from tests.support.outside import HOST, TOKEN, Site
from tests.support.parts import need_backend, need_program
from tests.support.server import Server

_SERIAL = itertools.count()


@pytest.fixture(scope="session")
def authority():
    return trustme.CA()


@pytest.fixture(scope="session")
def egress_settings(authority, tmp_path_factory):
    authority.cert_pem.write_to_path(bundle := tmp_path_factory.mktemp("authority") / "ca.pem")
    return {"egress_allow_private": [f"{HOST}/32"], "egress_ca_bundle": str(bundle)}


@pytest.fixture(scope="session")
def egress_servers(tmp_path_factory, egress_settings):
    """Gives a back end's one server whose sandboxes may reach the tests' sites."""
    servers = {}
    with contextlib.ExitStack() as stack:

        def get(backend):
            need_backend(backend)
            need_program("curl")
            if backend not in servers:
                servers[backend] = stack.enter_context(
                    Server(
                        tmp_path_factory.mktemp(backend),
                        backend,
                        **egress_settings,
                        egress_max_connections=8,
                        egress_max_buffered_mb=5,
                        pool_size=int(backend == "docker"),
                    )
                )
            return servers[backend]

        yield get


@pytest.fixture
def server(egress_servers, backend):
    return egress_servers(backend)


@pytest.fixture
def local_server(egress_servers):
    return egress_servers("local")


@pytest.fixture
def docker_server(egress_servers):
    return egress_servers("docker")


@pytest.fixture
def site():
    with Site() as site:
        yield site


@pytest.fixture
def tls_site(authority, tmp_path):
    with Site(authority, tmp_path) as site:
        yield site


@pytest.fixture
def allowing():
    """The `network` of a session that may reach these sites."""
    return lambda *sites: {"mode": "allowlist", "allow": [site.authority for site in sites]}


@pytest.fixture
def store():
    """Stores a credential, by default with the token that the sites take."""

    def store_(http, site, **body):
        body = {"name": f"c{next(_SERIAL)}", "origin": site.url, "secret": TOKEN} | body
        response = http.post("/v1/credentials", json=body)
        assert response.status_code == 201, response.text
        return response.json()

    return store_
