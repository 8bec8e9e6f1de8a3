import contextlib

import pytest

from tests.cluster import access
from tests.service.backends.driving import driving
from tests.support.parts import need_backend
from toolbay.backends.docker.backend import DockerBackend
from toolbay.backends.docker.engine import Engine
from toolbay.backends.local import LocalBackend
from toolbay.schemas.settings.backends import DockerSettings, KubernetesSettings


def _kubernetes(instance, settings):
    from toolbay.backends.kubernetes.backend import KubernetesBackend

    return KubernetesBackend(instance, KubernetesSettings(**access.SETTINGS | settings), access.DEFAULT_IMAGE)


@pytest.fixture(scope="module")
def anyio_backend():
    return "asyncio", {"use_uvloop": True}


@pytest.fixture(scope="module")
def drive(tmp_path_factory):
    """Gives a context with a back end of its own: `drive("docker", read_only_root=True)`."""
    data_dir = tmp_path_factory.mktemp("backends")

    def drive_(name, instance=None, **settings):
        need_backend(name)
        if name == "docker":
            return driving(lambda own: DockerBackend(own, DockerSettings(**settings)), instance)
        if name == "kubernetes":
            return driving(lambda own: _kubernetes(own, settings), instance)
        return driving(lambda own: LocalBackend(own, data_dir / own / "local"), instance)

    return drive_


@pytest.fixture(scope="module")
async def shared_driver(drive):
    drivers = {}
    async with contextlib.AsyncExitStack() as stack:

        async def get(name):
            if name not in drivers:
                drivers[name] = await stack.enter_async_context(drive(name))
            return drivers[name]

        yield get


@pytest.fixture
async def driver(shared_driver, backend):
    """Runs the test once on each back end."""
    yield (chosen := await shared_driver(backend))
    await chosen.clear()


@pytest.fixture
async def docker(shared_driver):
    yield (chosen := await shared_driver("docker"))
    await chosen.clear()


@pytest.fixture
def own_engine():
    need_backend("docker")
    with contextlib.closing(Engine(DockerSettings())) as made:
        yield made
