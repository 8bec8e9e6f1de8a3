import pytest

PLUGIN = """
from pathlib import Path

from toolbay.backends.local import LocalBackend


class Moved(LocalBackend):
    name = "moved"


def make(context):
    return Moved(context.instance, Path(context.settings.backend_options["directory"]))
"""


@pytest.fixture
def plugin(tmp_path):
    """The environment of a server on which a package with two back ends is installed."""
    (tmp_path / "moved.py").write_text(PLUGIN)
    info = tmp_path / "moved-1.dist-info"
    info.mkdir()
    (info / "METADATA").write_text("Name: moved\nVersion: 1\n")
    (info / "entry_points.txt").write_text("[toolbay.backends]\nmoved = moved:make\nbroken = absent:make\n")
    return {"PYTHONPATH": str(tmp_path)}


def test_an_installed_back_end_serves_sessions(own_server, plugin, tmp_path):
    options = {"directory": str(tmp_path / "there")}
    server = own_server("local", env=plugin | {"TOOLBAY_BACKEND": "moved"}, backend_options=options)
    server.session().sh("echo hi > made")
    assert server.http.get("/readyz").json()["backend"] == "moved"
    assert [path.read_text() for path in (tmp_path / "there").rglob("made")] == ["hi\n"]


@pytest.mark.parametrize(
    ("name", "said"),
    [
        ("dokcer", "There is no back end dokcer. Installed are: broken, docker, kubernetes, local, moved."),
        ("broken", "Can't load the back end broken: ModuleNotFoundError"),
    ],
)
def test_a_back_end_that_cannot_be_loaded_stops_the_start(own_server, plugin, name, said):
    with pytest.raises(AssertionError, match=said):
        own_server("local", env=plugin | {"TOOLBAY_BACKEND": name})
