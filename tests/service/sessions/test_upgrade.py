"""An older release is played by a copy of this one whose agent differs."""

import shutil
import uuid
from pathlib import Path

import pytest

import toolbay
import toolbay_agent
from tests.support.images import busybox_image, derived_image
from tests.support.parts import engine, eventually
from tests.support.store import entries


@pytest.fixture
def older_server(own_server, tmp_path):
    def start(change):
        sources = shutil.copytree(Path(toolbay_agent.__file__).parents[1], tmp_path / "sandbox")
        agent = sources / "toolbay_agent"
        # Kits are shared by content, and this test watches its own being removed.
        (agent / "unique.py").write_text(f"# {uuid.uuid4()}\n")
        change(agent)
        env = {"PYTHONPATH": f"{sources}:{Path(toolbay.__file__).parents[1]}"}
        return own_server("docker", env=env, lifetimes={"sweep_interval_s": 1})

    return start


def upgrade(server):
    server.stop()
    server.env = {}
    server.start()


def test_an_older_agent_is_spoken_to_and_replaced_at_its_next_start(older_server):
    def without_tree_or_grants(agent):
        registry = agent / "registry.py"
        registry.write_text(
            registry.read_text().replace("name in tools.NAMES", "name in {*tools.NAMES} - {'tree'}")
        )
        (agent / "server.py").write_text(
            (agent / "server.py").read_text().replace('"grants": True', '"x": 0')
        )

    server = older_server(without_tree_or_grants)
    lines = ["RUN mkdir /data /usr", "VOLUME /data", "ENV LD_LIBRARY_PATH=/opt/lib"]
    image = derived_image(lines, base=busybox_image())
    rule = {"tools": ["glob"], "path": ".env", "decision": "deny"}
    box = server.session(image=image, limits={"pids": 77}, policy={"rules": [rule]})
    box.sh("head -c 3145728 /dev/zero > /usr/big")
    box.sh("echo a > /usr/a; echo b > /data/b; mkdir d; cd d; echo c > c; export V=1")
    (old,) = server.containers()
    upgrade(server)

    assert box.ok("ls").warnings == []
    assert box.call("tree").code == box.call("glob", pattern="*").code == "agent_outdated"
    box.request("POST", "/stop").raise_for_status()
    assert box.ok("glob", pattern="*").data["paths"] == ["c"]
    assert "- c" in box.ok("tree").output
    assert box.sh("cat /usr/a /data/b c; echo $V $LD_LIBRARY_PATH") == "a\nb\nc\n1 /opt/lib\n"
    (new,) = server.containers()
    assert (new["Names"], new["Labels"]["toolbay.session"]) == (old["Names"], box.id)
    assert engine().api.inspect_container(new["Id"])["HostConfig"]["PidsLimit"] == 77
    assert box.request("GET", "/resources").json()["disk_bytes"] >= 3 << 20
    assert new["ImageID"] == old["ImageID"]

    (old_kit,) = [mount["Name"] for mount in old["Mounts"] if "kit-agent" in mount.get("Name", "")]
    box.delete()
    assert entries(server.instance) == set()
    eventually(lambda: old_kit not in {found["Name"] for found in engine().api.volumes()["Volumes"]})


def test_an_agent_of_the_first_release_gets_no_call_that_could_leak_or_lose_work(older_server):
    def without_grants(agent):
        source = agent / "server.py"
        source.write_text(source.read_text().replace('"grants": True', '"x": 0'))

    server = older_server(without_grants)
    rule = {"path": ".env", "decision": "deny"}
    plain, ruled, secret = boxes = [
        server.session(image=busybox_image(), **body)
        for body in ({}, {"policy": {"rules": [rule]}}, {"secrets": {"TOKEN": "a-long-secret"}})
    ]
    for box in boxes:
        box.sh("echo kept > f")
    upgrade(server)

    assert "kept" in plain.ok("read", path="f").output
    assert plain.call("undo").code == plain.call("worktree", action="list").code == "agent_outdated"
    assert secret.get("f") == b"kept\n"
    for box in (ruled, secret):
        assert box.call("read", path="f").code == "agent_outdated"
        assert box.call("write", path="f", content="lost").code == "agent_outdated"
        assert box.sh("cat f") == "kept\n"
        box.request("POST", "/stop").raise_for_status()
        assert "kept" in box.ok("read", path="f").output


def test_an_agent_of_another_protocol_is_replaced_with_its_files_kept(older_server):
    def speak_differently(agent):
        wire = agent / "wire.py"
        wire.write_text(wire.read_text().replace("PROTOCOL_VERSION = 1", "PROTOCOL_VERSION = 0"))

    server = older_server(speak_differently)
    box = server.session(image=busybox_image())
    box.put("f", b"kept\n")
    upgrade(server)
    result = box.ok("bash", command="cat f")
    assert (result.output.startswith("kept\n"), "protocol" in result.output) == (True, True)
    box.delete()
    assert entries(server.instance) == set()


def test_a_snapshot_of_a_session_with_an_older_agent_has_no_history(older_server):
    def without_the_step(agent):
        with (agent / "raw" / "snapshots.py").open("a") as source:
            source.write("FORGET_HISTORY = None\n")

    server = older_server(without_the_step)
    box = server.session(image=busybox_image())
    box.sh("echo quokka > planted")
    upgrade(server)
    later = server.session(snapshot=box.request("POST", "/snapshots").raise_for_status().json()["id"])
    assert later.ok("history", action="view").data["commands"] == []
    assert later.get("planted") == b"quokka\n"
    assert "quokka" in box.ok("history", action="view").output
