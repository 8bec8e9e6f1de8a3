import contextlib

import pytest

from tests.support.box import Box
from tests.support.images import busybox_image


@pytest.fixture
def small_box(server, open_box):
    """Quick to snapshot: some storage drivers walk the whole image for that."""
    return open_box(server, **{"image": busybox_image()} if server.backend == "docker" else {})


@pytest.fixture
def fork():
    """Forks a session, and deletes the fork after the test."""
    with contextlib.ExitStack() as stack:

        def fork_(box, **body):
            response = box.request("POST", "/fork", json=body)
            assert response.status_code == 201, response.text
            copy = Box(box.http, response.json())
            stack.callback(lambda: copy.http.is_closed or copy.delete())
            return copy

        yield fork_


@pytest.fixture
def snapshot():
    """Takes a snapshot, and deletes it after the test."""
    with contextlib.ExitStack() as stack:

        def take(box, **body):
            response = box.request("POST", "/snapshots", json=body)
            assert response.status_code == 201, response.text
            url = f"/v1/snapshots/{response.json()['id']}"
            stack.callback(lambda: box.http.is_closed or box.http.delete(url))
            return response.json()

        yield take
