"""A session at its `disk_mb`, with the sandbox agent as the only guard."""

import io
import tarfile
import time

import pytest

from tests.support.box import Box
from tests.support.commands import finish, until
from tests.support.images import busybox_image
from tests.support.parts import eventually, need_backend
from tests.support.server import Server

pytestmark = pytest.mark.e2e

MIB = 2**20
FILL = "for i in 1 2 3; do head -c $((6 << 20)) /dev/zero >$i.bin; done"


@pytest.fixture(scope="module")
def unwatched(tmp_path_factory):
    need_backend("docker")
    with Server(tmp_path_factory.mktemp("server"), "docker", disk={"interval_s": 3600}) as server:
        yield server


@pytest.fixture
def small_box(open_box, unwatched):
    return open_box(unwatched, image=busybox_image(), limits={"disk_mb": 16})


def fill(box):
    result = box.call("bash", command=FILL)
    assert result.code == "no_space", result.output
    return result


def tar_of(name, content):
    with tarfile.open(fileobj=(packed := io.BytesIO()), mode="w") as archive:
        member = tarfile.TarInfo(name)
        member.size = len(content)
        archive.addfile(member, io.BytesIO(content))
    return packed.getvalue()


def test_repeated_calls_and_stops_give_no_more_room(open_box, unwatched):
    box = open_box(unwatched, limits={"disk_mb": 64})
    sizes = []
    for name in "abc":
        result = box.call("bash", command=f"head -c $((480 << 20)) /dev/zero | split -a 4 -b 256k - {name}")
        assert result.code == "no_space"
        assert "its limit is 64 MiB" in result.output
        sizes.append(int(box.sh("du -sm .").split()[0]))
        if name == "b":
            box.request("POST", "/stop").raise_for_status()
    assert sizes[0] == sizes[1] == sizes[2]
    assert "back under its disk limit" in box.sh("rm a*")
    assert box.sh("echo fits >file; cat file") == "fits\n"


def test_commands_of_a_full_session_can_look_around_and_keep_their_state(open_box, unwatched):
    box = open_box(unwatched, limits={"disk_mb": 16})
    box.sh("git init -q; echo a >a; git add a; touch -d yesterday a; mkdir sub")
    assert "files take 1" in fill(box).output
    assert box.sh("git status --short a; ls .git/*.lock 2>/dev/null; :").startswith("A  a\n[Disk full")
    assert box.sh("cat <<END | tr a b; echo x >/dev/null; cd sub; export V=1\naaa\nEND").startswith("bbb\n")
    assert box.sh("echo $PWD $V; ulimit -Hf").startswith("/workspace/sub 1\n0\n")
    assert "\n200000\n" in box.sh("seq 200000")
    assert box.sh("find /.toolbay/state -path '*/output/*' -type f -size +0 | wc -l").startswith("0\n")
    copied = box.request("POST", "/exec", json={"argv": ["cp", "a", "b"]}).json()
    assert (copied["disk_full"], box.get("/workspace/b")) == (True, b"")
    box.sh("rm ../1.bin")
    assert box.sh("echo ${GIT_OPTIONAL_LOCKS-unset} | tee f") == "unset\n"


def test_file_tools_of_a_full_session_can_shrink_move_and_delete_but_not_grow(small_box):
    box = small_box
    box.ok("write", path="note", content="one two three")
    fill(box)
    for tool, arguments in [
        ("write", {"path": "new", "content": ""}),
        ("write", {"path": "note", "content": "!", "append": True}),
        ("edit", {"path": "note", "old_string": "two", "new_string": "twenty"}),
        ("patch", {"patch": "*** Begin Patch\n*** Add File: new\n+x\n*** End Patch\n"}),
    ]:
        refused = box.call(tool, **arguments)
        assert refused.code == "no_space"
        assert "may hold 16 MiB" in refused.output
    for response in [
        box.request("PUT", "/files", params={"path": "new"}, content=b"x"),
        box.request("PUT", "/archive", params={"path": "."}, content=tar_of("new", b"x")),
        box.request("PUT", "/archive", params={"path": "."}, content=tar_of("note", bytes(100))),
        box.request("POST", "/files/mkdir", json={"path": "new"}),
        box.request("POST", "/checkpoints", json={}),
    ]:
        assert response.json()["code"] == "no_space"

    box.ok("edit", path="note", old_string=" two", new_string="")
    box.request("PUT", "/archive", params={"path": "."}, content=tar_of("note", b"one")).raise_for_status()
    box.request("POST", "/files/move", json={"source": "note", "destination": "moved"}).raise_for_status()
    box.ok("delete", path="1.bin")
    box.ok("write", path="new", content="x")
    assert box.sh("ls -A; cat moved") == "2.bin\n3.bin\nmoved\nnew\none"


def test_an_upload_that_would_pass_the_limit_is_refused_and_leaves_room(small_box):
    small_box.put("first", bytes(10 * MIB))
    response = small_box.request("PUT", "/files", params={"path": "second"}, content=bytes(10 * MIB))
    assert response.json()["code"] == "no_space"
    small_box.put("third", bytes(2 * MIB))
    assert small_box.sh("ls -A") == "first\nthird\n"


@pytest.mark.parametrize(("owner", "runner"), [("1000", None), ("0", "1234")])
def test_a_running_process_cannot_write_until_space_is_freed(open_box, unwatched, owner, runner):
    box = open_box(unwatched, image=busybox_image(), user=owner, limits={"disk_mb": 16})
    command = f"ulimit -Sf 5000; echo ready; {until('full')}; ulimit -Sf; {until('freed')}; ulimit -Sf"
    started = box.request("POST", "/processes", json={"command": command, "user": runner})
    job = started.raise_for_status().json()["id"]
    box.ok("process", action="poll", id=job, wait_for_pattern="ready")
    fill(box)
    box.sh("touch full")
    assert box.ok("process", action="poll", id=job, wait_for_pattern="[0-9]+").output.startswith("0\n")
    box.sh("rm 1.bin")
    box.sh("touch freed")
    assert finish(box, job).output.startswith("5000\n")


@pytest.mark.parametrize("after_a_rest", [False, True])
def test_a_daemon_is_held_to_the_limit_with_no_call_running(small_box, after_a_rest):
    if after_a_rest:
        small_box.sh(":")
        time.sleep(3)  # The timer finds that nothing runs, and waits for the next call.
    writer = "for i in {1..60}; do head -c $((1 << 20)) /dev/zero >$i.bin || break; sleep 0.05; done"
    # It waits for its shell to be reaped: a command during which the sandbox fills would fail.
    shell_is_gone = "while kill -0 $$; do sleep 0.05; done"
    small_box.sh(f"({shell_is_gone}; sleep 1.5; {writer}; touch done) >/dev/null 2>&1 &")
    eventually(lambda: small_box.call("ls", path="done").code != "not_found")
    assert not small_box.request("GET", "/files", params={"path": "60.bin"}).is_success
    assert "Disk full" in small_box.sh(":")


def test_a_fork_into_a_pooled_sandbox_counts_the_files_that_it_was_given(own_server):
    server = own_server("docker", disk={"interval_s": 3600}, pool_size=1)
    box = server.session(limits={"disk_mb": 16})
    box.sh("head -c 12M /dev/zero >first")
    eventually(server.pooled)
    fork = Box(box.http, box.request("POST", "/fork").raise_for_status().json())
    assert fork.call("bash", command="head -c 6M /dev/zero >second").code == "no_space"
    assert box.sh("echo room") == "room\n"
