import contextlib

import pytest

from tests.support.parts import need_backend
from tests.support.postgres import postgres
from tests.support.server import Server


@pytest.fixture(scope="module")
def replicas(tmp_path_factory):
    """Starts a replica on the module's database."""
    need_backend("docker")
    shared = {
        "database_url": postgres().new_database(),
        "encryption_key": "k" * 32,
        "lifetimes": {"sweep_interval_s": 0.5},
    }
    with contextlib.ExitStack() as stack:

        def start(**settings):
            return stack.enter_context(
                Server(tmp_path_factory.mktemp("replica"), "docker", **shared | settings)
            )

        start.database_url = shared["database_url"]
        yield start
