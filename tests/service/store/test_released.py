"""What any release stored opens whole."""

import pytest

from tests.support.box import Box
from tests.support.parts import need_backend
from tests.support.releases import ONCE, SAMPLES, SETTINGS, unpack
from tests.support.server import Server

pytestmark = pytest.mark.e2e


def test_the_present_revision_has_a_sample(local_server):
    ((revision,),) = local_server.sql("SELECT version_num FROM alembic_version")
    assert (SAMPLES / f"{revision}.tar.xz").exists(), "run python -m tests.support.releases"


@pytest.mark.parametrize("sample", sorted(SAMPLES.glob("*.tar.xz")), ids=lambda sample: sample.name)
def test_a_released_data_directory_opens_whole(tmp_path, sample):
    need_backend("local")
    unpack(sample, tmp_path / "data")
    with Server(tmp_path, "local", **SETTINGS) as server:
        (session,) = server.http.get("/v1/sessions", params={"label": "sample=yes"}).json()["items"]
        box = Box(server.http, session)
        assert box.request("GET", "/events/verify").json()["valid"]
        assert box.request("POST", "/tools/bash", **ONCE).json()["output"].startswith("first result\n")
        shown = box.sh("echo $PWD $GIVEN $CARRIED ${#SECRET} $TOOLBAY_CREDENTIAL_FORGE_URL; cat note ../once")
        assert shown.startswith("/workspace/src given carried 15 http://127.0.0.1:")
        assert shown.splitlines()[1:3] == ["second", "once"]
        assert box.call("bash", command="rm note").code == "denied"
        assert "aardvark" in box.ok("history", action="view").output
        assert "echo aardvark" in box.ok("recall", query="aardvark").output
        with server.client(box.get("reader-key").decode()) as reader:
            assert reader.get("/v1/me").json()["role"] == "viewer"

        box.ok("undo", checkpoint="first")
        (snapshot,) = server.http.get("/v1/snapshots").json()["items"]
        later = server.session(snapshot=snapshot["id"])
        assert (box.get("src/note"), later.get("src/note")) == (b"first\n", b"second\n")
        assert ("aardvark" in later.ok("history", action="view").output) == snapshot["keep_history"]
