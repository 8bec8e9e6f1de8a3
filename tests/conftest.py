import contextlib
import gc
import os
import resource

import pytest
from hypothesis import HealthCheck, settings

from tests.support import parts
from tests.support.parts import need_backend
from tests.support.server import Server

BACKENDS = ("docker", "local")
E2E_FIXTURES = {"shared_server", "own_server", "backend", "chromium"}
LONG_FILES = (
    "deploy/",
    "chaos/",
    "replicas/",
    "snapshots",
    "test_outages",
    "test_rights",
    "test_schemathesis",
)

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption(
        "--backend",
        choices=(*BACKENDS, "kubernetes"),
        help="run the tests of every back end on this one alone",
    )
    parser.addoption("--fast", action="store_true", help="leave out the tests that are marked e2e")
    parser.addoption("--store", choices=("sqlite", "postgres"), default="sqlite", help="the servers' store")


def pytest_configure(config):
    parts.is_fast_run = config.getoption("fast")
    Server.store = config.getoption("store")
    # Each agent that runs in this process keeps its records open, as one in a sandbox does for life.
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    with contextlib.suppress(ValueError, OSError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(hard, 8192)), hard))


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    """What is imported stays for good, and would only lengthen each garbage collection."""
    gc.disable()
    try:
        return (yield)
    finally:
        gc.freeze()
        gc.enable()


def pytest_generate_tests(metafunc):
    # Pydantic AI's suite has a fixture of the same name.
    if "backend" in metafunc.fixturenames and not hasattr(metafunc.cls, "backend"):
        chosen = metafunc.config.getoption("backend")
        metafunc.parametrize("backend", [chosen] if chosen else BACKENDS)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(config, items):
    for item in items:
        if E2E_FIXTURES.intersection(item.fixturenames):
            item.add_marker("e2e")
    if config.getoption("fast"):
        items[:] = [item for item in items if not item.get_closest_marker("e2e")]
    # Or one worker would begin a long file when the others have run out of work.
    items.sort(key=lambda item: not any(part in item.nodeid.partition("::")[0] for part in LONG_FILES))
    # Beside the test cluster no engine answers, so only the tests that use the cluster run.
    if config.getoption("backend") == "kubernetes":
        items[:] = [
            item
            for item in items
            if "kubernetes" in item.name
            or "quick_box" in item.fixturenames
            or item.path.parent.name == "cluster"
        ]


@pytest.fixture(scope="session")
def anyio_backend():
    return "asyncio"


@pytest.fixture(scope="session")
def shared_server(tmp_path_factory):
    """Gives the one server of a back end that tests share."""
    servers = {}
    with contextlib.ExitStack() as stack:

        def get(backend):
            need_backend(backend)
            if backend not in servers:
                servers[backend] = stack.enter_context(Server(tmp_path_factory.mktemp(backend), backend))
            return servers[backend]

        yield get


@pytest.fixture
def own_server(tmp_path_factory):
    """Starts a server for this test alone: `own_server("docker", allow_bridge=True)`."""
    with contextlib.ExitStack() as stack:

        def start(backend, **options):
            need_backend(backend)
            return stack.enter_context(Server(tmp_path_factory.mktemp("server"), backend, **options))

        yield start


@pytest.fixture
def server(shared_server, backend):
    """Runs the test once on each back end."""
    return shared_server(backend)


@pytest.fixture
def docker_server(shared_server):
    return shared_server("docker")


@pytest.fixture
def local_server(shared_server):
    return shared_server("local")


@pytest.fixture
def open_box():
    """Opens a session, to be deleted after the test: `open_box(server, preset="coding")`."""
    with contextlib.ExitStack() as stack:

        def open_(server, **body):
            box = server.session(**body)
            stack.callback(box.delete)
            return box

        yield open_


@pytest.fixture
def box(open_box, server):
    """A fresh session, once on each back end."""
    return open_box(server)


@pytest.fixture
def quick_box(open_box, shared_server, pytestconfig):
    """A fresh session on one back end alone, for what can't depend on it: local, or the test cluster."""
    on_cluster = pytestconfig.getoption("backend") == "kubernetes"
    return open_box(shared_server("kubernetes" if on_cluster else "local"))


@pytest.hookimpl(optionalhook=True)
def pytest_xdist_auto_num_workers():
    """One more than the cores, since tests spend much of their time waiting."""
    return min(len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count(), 8) + 1
