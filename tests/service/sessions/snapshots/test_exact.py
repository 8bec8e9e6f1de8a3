"""A fork has exactly its original's files."""

import base64
import json
from pathlib import Path

import pytest

from tests.support.images import busybox_image, derived_image, large_workspace_image
from tests.support.parts import engine, eventually

SCRIPT = Path(__file__).with_name("mutate.py").read_text()
OWN = ["/workspace", "/home/agent", "/tmp"]
SYSTEM = ["/etc/apt", "/etc/default", "/opt", "/root", "/usr/share/git-core", "/var/lib/apt"]


def tree(box, tops, seed=""):
    ran = box.request("POST", "/exec", json={"argv": ["python3", "-B", "-c", SCRIPT, seed, *tops]}).json()
    assert ran["exit_code"] == 0, base64.b64decode(ran["stderr_base64"]).decode()
    return json.loads(base64.b64decode(ran["stdout_base64"]))


def differences(one, other):
    return {
        path: (one.get(path), other.get(path)) for path in one | other if one.get(path) != other.get(path)
    }


def without_times(described):
    return {path: facts[:3] + facts[4:] for path, facts in described.items()}


def check_generations(box, fork, tops, seed):
    before = tree(box, tops)
    for generation in range(3):
        expected = tree(box, tops, f"{seed} {generation}")
        assert len(differences(before, expected)) > 10
        if generation == 1:
            box.request("POST", "/stop").raise_for_status()
        child = fork(box)
        # Read again, since with fuse-overlayfs the kernel's cached mtime and the disk's can differ.
        before = tree(box, tops)
        assert differences(without_times(before), without_times(expected)) == {}
        assert differences(tree(child, tops), before) == {}, generation
        box = child


def test_random_changes_reach_the_third_generation(box, fork):
    check_generations(box, fork, OWN, "default")


@pytest.mark.parametrize("user", ["agent", "root"])
def test_so_do_changes_to_the_images_own_files(docker_server, open_box, fork, user):
    box = open_box(docker_server, image=large_workspace_image(), user=user)
    check_generations(box, fork, OWN + SYSTEM * (user == "root"), user)


@pytest.mark.parametrize(("user", "directory"), [("agent", "/workspace"), ("root", "/etc")])
def test_a_file_replaced_by_one_of_the_same_size_and_mtime_is_forked(
    docker_server, open_box, fork, user, directory
):
    box = open_box(docker_server, user=user)
    box.sh(f"cd {directory}; echo AAAA >cur; echo BBBB >next; touch -r cur next")
    child = fork(box)
    child.sh("mv next cur")
    assert fork(child).sh("cat cur; ls next 2>/dev/null; true") == "BBBB\n"


@pytest.mark.parametrize("user", [None, "root"])
def test_a_fork_lands_in_a_pooled_sandbox_that_keeps_nothing_of_its_own(own_server, fork, user):
    server = own_server("docker", pools=[{"size": 1, "user": user}])
    box = server.session(user=user, checkpoints="auto")
    tops = OWN + SYSTEM * bool(user)
    box.sh("rm -f ~/.bashrc; mkdir /tmp/d && cd /tmp/d && export V=1; sleep 300 & true")
    box.ok("write", path="/workspace/f", content="step")
    eventually(lambda: server.pooled() == 1)
    ready = {it["Id"] for it in server.containers()}

    child = fork(box)

    assert differences(tree(child, tops), tree(box, tops)) == {}
    assert "export V=1" in child.ok("history", action="view").output
    child.ok("undo")
    assert child.sh("echo $V $PWD; ls /workspace; pidof sleep; true") == "1 /tmp/d\n"
    child.sh("sleep 77.5 & true")
    assert any("sleep 77.5" in processes_of(it) for it in server.containers() if it["Id"] in ready)
    child.request("POST", "/stop").raise_for_status()
    assert child.sh("echo $V").startswith("1\n")


@pytest.mark.parametrize("is_moved", [True, False], ids=["fork", "snapshot"])
def test_a_volume_inside_another_stays_mounted_in_a_pooled_sandbox(own_server, fork, snapshot, is_moved):
    image = derived_image(
        ["RUN mkdir -p /data/app/modules", "VOLUME /data /data/app/modules"], base=busybox_image()
    )
    server = own_server("docker", pools=[{"size": 1, "image": image}])
    box = server.session(image=image)
    box.sh("cd /data/app; echo outer > f; echo inner > modules/f")
    eventually(lambda: server.pooled() == 1)
    child = fork(box) if is_moved else server.session(snapshot=snapshot(box)["id"])
    assert child.sh("echo later >> modules/f; cat f modules/f") == "outer\ninner\nlater\n"
    child.request("POST", "/stop").raise_for_status()
    assert child.sh("cat modules/f").startswith("inner\nlater\n")


def processes_of(container):
    is_sandbox = container["State"] == "running" and "scratch" not in container["Names"][0]
    return str(engine().api.top(container["Id"])) if is_sandbox else ""


def test_a_tree_deeper_than_any_path_is_forked(docker_server, open_box, fork):
    box = open_box(docker_server)
    descend = "python3 -c 'import os\nfor _ in range(3000): %s; os.chdir(\"dir\")\n%s'"
    box.sh(descend % ('os.mkdir("dir")', 'open("f", "w").write("deep"); os.link("f", "/workspace/twin")'))
    look = 'print(open("f").read(), os.stat("f").st_nlink)'
    assert fork(box).sh(descend % ("pass", look)) == "deep 2\n"
