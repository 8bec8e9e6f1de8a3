import pytest

from tests.support.server import API_KEY
from toolbay.client import Toolbay


@pytest.fixture
def bay(local_server):
    with Toolbay(local_server.url, API_KEY) as bay:
        yield bay


@pytest.fixture
def session(bay):
    with bay.session() as session:
        yield session
