"""What a later session can learn of how a snapshot's files came about."""

import pytest

from tests.support.box import Box
from tests.support.images import busybox_image
from tests.support.tenants import refusal

STATE = "/.toolbay/state"


@pytest.fixture
def planted(server, open_box):
    """A session in which a bug was planted, and the ref of an output that tells of it."""
    image = {"image": busybox_image()} if server.backend == "docker" else {}
    box = open_box(server, checkpoints="auto", policy={"require_read": True}, **image)
    box.sh("mkdir app; cd app; echo quokka_sound > code; echo notes > notes; export MODE=quokka_old")
    box.ok("read", path="notes")
    planting = box.ok("bash", command="echo bug > code; export MODE=test; seq 20000; echo quokka_told")
    return box, planting.data["output_ref"]


def has_history(box, ref):
    found = {
        "quokka_told" in box.ok("history", action="view").output,
        box.call("output", ref=ref).ok,
        "quokka_sound" in box.call("diff", checkpoint="cp_2", format="patch").output,
    }
    assert len(found) == 1
    return found.pop()


@pytest.mark.parametrize("is_stopped", [False, True])
def test_a_snapshot_has_no_history(server, planted, snapshot, open_box, is_stopped):
    box, ref = planted
    if is_stopped:
        box.request("POST", "/stop").raise_for_status()
    taken = snapshot(box)
    assert taken["keep_history"] is False
    later = open_box(server, snapshot=taken["id"], checkpoints="auto", policy={"require_read": True})
    assert later.request("GET", "/checkpoints").json()["items"] == []
    assert not later.call("undo").ok
    assert not has_history(later, ref)
    assert (
        b"quokka" not in later.request("GET", "/archive", params={"path": STATE}).raise_for_status().content
    )
    assert later.sh("cat code; echo $MODE") == "bug\ntest\n"
    later.ok("write", path="notes", content="read before the snapshot")

    later.request("POST", "/stop").raise_for_status()
    assert "cat code" in later.ok("history", action="view").output
    assert later.sh("echo $MODE") == "test\n"
    later.ok("undo")
    assert later.sh("cat notes") == "notes\n"
    assert has_history(box, ref)


def test_a_fork_and_a_snapshot_that_is_asked_to_keep_the_history(server, planted, snapshot, fork, open_box):
    box, ref = planted
    assert has_history(fork(box), ref)
    assert has_history(open_box(server, snapshot=snapshot(box, keep_history=True)["id"]), ref)


def test_a_snapshot_is_no_way_around_the_policy(local_server, local_accounts, snapshot, open_box):
    policy = {"rules": [{"tools": ["read"], "path": ".env", "decision": "deny"}]}
    box = open_box(local_server, policy=policy)
    box.put(".env", b"PASSWORD=quokka")
    admin = local_accounts.key("default", "admin")
    taken = snapshot(Box(admin, box.session))["id"]
    assert open_box(local_server, http=admin, snapshot=taken).call("read", path=".env").code == "denied"
    loosened = {"snapshot": taken, "policy": {"require_read": True}}
    assert refusal(admin.post("/v1/sessions", json=loosened)) == (403, "forbidden")
    assert "quokka" in open_box(local_server, **loosened).ok("read", path=".env").output
