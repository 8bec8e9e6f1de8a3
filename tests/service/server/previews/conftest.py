import contextlib

import pytest

from tests.support.previews import Preview, start_app


@pytest.fixture(scope="session")
def shared_app(shared_server):
    """Gives the one session of a back end in which the app runs."""
    boxes = {}
    with contextlib.ExitStack() as stack:

        def get(backend):
            if backend not in boxes:
                box = shared_server(backend).session()
                stack.callback(box.delete)
                start_app(box)
                boxes[backend] = box
            return boxes[backend]

        yield get


@pytest.fixture
def preview(shared_app, backend):
    """A new preview of the app, once on each back end."""
    return Preview(shared_app(backend))


@pytest.fixture
def app(shared_app):
    """The app's session on the local back end, for what can't depend on the back end."""
    return shared_app("local")


@pytest.fixture
def quick_preview(app):
    return Preview(app)
