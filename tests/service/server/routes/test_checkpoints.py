import io
import tarfile
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.box import Box
from tests.support.checkpoints import listing, lists, restore, take
from tests.support.images import busybox_image
from tests.support.parts import eventually
from tests.support.tenants import accounts_on, refusal


@pytest.fixture
def auto_box(open_box, local_server):
    return open_box(local_server, checkpoints="auto")


def journalled(box):
    events = box.request("GET", "/events", params={"limit": 1000}).json()["items"]
    return [(each["tool"], lists(each["data"]["changes"])) for each in events if "changes" in each["data"]]


def test_checkpoints_are_taken_listed_restored_and_deleted(quick_box):
    box = quick_box
    assert box.session["checkpoints"] == "manual"
    assert box.ok("write", path="f", content="1\n").changes is None
    first = take(box, label="fix/start")
    assert (first["id"], first["label"], first["kind"], first["files"]) == ("cp_1", "fix/start", "manual", 1)
    box.sh("echo 2 >f; touch g")
    assert b"-1\n+2\n" in box.request("GET", "/checkpoints/cp_1/patch").content
    changes = restore(box, "fix%252Fstart")
    assert (lists(changes), changes["before"], box.get("f")) == (([], ["f"], ["g"]), "cp_2", b"1\n")
    assert b"-2\n+1\n" in box.request("GET", "/checkpoints/cp_2/patch", params={"to": "cp_1"}).content
    page = listing(box, limit=1)
    assert page["items"] == [first] == [box.request("GET", "/checkpoints/cp_1").json()]
    assert [each["kind"] for each in listing(box, cursor=page["next_cursor"])["items"]] == ["before_restore"]
    assert box.request("DELETE", "/checkpoints/cp_1").status_code == 204
    for method, path in (("GET", ""), ("DELETE", ""), ("POST", "/restore"), ("GET", "/patch")):
        response = box.request(method, f"/checkpoints/cp_1{path}")
        assert (response.status_code, response.json()["code"]) == (404, "not_found")
    restore(box, "cp_2")
    assert box.get("f") == b"2\n"


def test_a_repeat_takes_no_second_checkpoint_and_bad_input_none(quick_box):
    repeats = [quick_box.request("POST", "/checkpoints", headers={"Idempotency-Key": "k"}) for _ in range(2)]
    assert repeats[0].json() == repeats[1].json()
    for body in ({"label": "x" * 257}, {"label": ""}, {"label": "cp_2"}, {"lable": "x"}):
        assert quick_box.request("POST", "/checkpoints", json=body).status_code == 422
    assert len(listing(quick_box)["items"]) == 1


def test_a_key_without_the_raw_right_restores_no_more_than_undo_would(open_box, local_server):
    box = open_box(local_server, policy={"blocked_paths": ["private"]})
    narrow = open_box(local_server, preset="read_only")
    with accounts_on(local_server) as accounts:
        key = accounts.key("default", "agent")
        agent = Box(key, box.session)
        first = take(agent)["id"]
        box.sh("touch private open")
        done = agent.request("POST", f"/checkpoints/{first}/restore").json()
        assert (done["id"], lists(done["changes"]), done["denied"]) == (first, ([], [], ["open"]), 1)
        assert refusal(agent.request("POST", "/checkpoints/none/restore")) == (404, "not_found")
        url = f"{narrow.url}/checkpoints/{take(narrow)['id']}/restore"
        assert refusal(key.post(url)) == (403, "denied")
    assert restore(box, first)["removed"] == ["private"]


def test_rules_judge_diff_and_undo_as_calls_on_the_whole_workspace(open_box, local_server):
    rules = [
        {"tools": ["bash", "checkpoints.take"], "decision": "allow"},
        {"tools": ["diff"], "path": "/workspace", "decision": "allow"},
        {"tools": ["undo", "checkpoints.restore"], "decision": "allow"},
        {"tools": ["undo", "checkpoints.restore"], "path": "/workspace", "decision": "deny"},
    ]
    box = open_box(local_server, policy={"rules": rules, "default_decision": "deny"})
    take(box)
    box.sh("touch f; cd /tmp")
    assert box.ok("diff").data["counts"]["added"] == 1
    assert box.call("undo").code == "denied"
    assert refusal(box.request("POST", "/checkpoints/cp_1/restore")) == (403, "denied")


def test_each_changing_call_lists_its_files_in_its_result_and_the_journal(auto_box):
    box, tar = auto_box, io.BytesIO()
    with tarfile.open(fileobj=tar, mode="w") as archive:
        archive.addfile(tarfile.TarInfo("unpacked"))

    def raw(method, path, **options):
        return box.request(method, path, **options).raise_for_status().json()["changes"]

    failing = {"command": "echo 2 >a; mkdir d; touch d/b; false"}
    steps = [
        ("write", box.ok("write", path="a", content="1").changes, (["a"], [], [])),
        ("bash", box.call("bash", **failing).changes, (["d/b"], ["a"], [])),
        ("exec.run", raw("POST", "/exec", json={"argv": ["rm", "-r", "d"]}), ([], [], ["d/b"])),
        ("files.upload", raw("PUT", "/files", params={"path": "a"}, content=b"3"), ([], ["a"], [])),
        ("archive.unpack", raw("PUT", "/archive", content=tar.getvalue()), (["unpacked"], [], [])),
        ("files.mkdir", raw("POST", "/files/mkdir", json={"path": "e"}), (["e/"], [], [])),
        (
            "files.move",
            raw("POST", "/files/move", json={"source": "a", "destination": "c"}),
            (["c"], [], ["a"]),
        ),
        ("undo", box.ok("undo").changes, (["a"], [], ["c"])),
    ]
    box.request("DELETE", "/files", params={"path": "a"}).raise_for_status()
    assert [lists(changes) for _, changes, _ in steps] == [expected for _, _, expected in steps]
    assert not any(changes["overlapped"] for _, changes, _ in steps)
    expected = [(name, expected) for name, _, expected in steps]
    assert journalled(box) == [*expected, ("files.remove", ([], [], ["a"]))]


def test_a_call_that_changes_nothing_gets_no_checkpoint(auto_box):
    written = auto_box.ok("write", path=".gitignore", content="*.log\n")
    assert written.output.endswith("[Checkpoint cp_2, after cp_1: added .gitignore.]")
    assert written.untrusted
    result = auto_box.ok("bash", command="touch .gitignore /tmp/f; echo hi")
    assert (result.output, result.changes) == ("hi\n", None)
    assert [each["kind"] for each in listing(auto_box)["items"]] == ["found", "call"]


def test_diff_shows_and_undo_takes_back_one_call_at_a_time(auto_box):
    for command in ("echo 1 >f", "echo 2 >f; touch g", "true"):
        auto_box.sh(command)
    assert [each["path"] for each in auto_box.ok("diff").data["entries"]] == ["f", "g"]
    auto_box.ok("undo")
    assert auto_box.sh("ls; cat f") == "f\n1\n"
    auto_box.ok("undo")
    assert auto_box.sh("ls; echo end") == "end\n"


def test_what_a_background_job_wrote_between_calls_is_not_put_down_to_the_next(auto_box):
    command = "until [ -e /tmp/go ]; do sleep 0.02; done; sleep 0.5; touch late; sleep 60"
    auto_box.ok("bash", command=command, background=True)
    auto_box.put("/tmp/go", b"")
    eventually(lambda: "late" in auto_box.ok("ls").output)
    written = auto_box.ok("write", path="f", content="").changes
    assert (lists(written), written["overlapped"]) == ((["f"], [], []), False)
    assert auto_box.ok("bash", command="touch g").changes["overlapped"]
    restore(auto_box, written["before"])
    assert auto_box.sh("ls") == "late\n"


def test_calls_side_by_side_each_list_their_own_files(auto_box):
    names = [f"f{number}" for number in range(6)]
    with ThreadPoolExecutor(7) as pool:
        waiting = "touch early; until [ -e /tmp/go ]; do sleep 0.02; done; touch late"
        shell = pool.submit(auto_box.ok, "bash", command=waiting)
        eventually(lambda: "early" in auto_box.ok("ls").output)
        writes = list(pool.map(lambda name: auto_box.ok("write", path=name, content=name).changes, names))
        auto_box.put("/tmp/go", b"")
    assert [changes["added"] for changes in writes] == [[name] for name in names]
    assert len({changes["checkpoint"] for changes in writes}) == len(names)
    assert (shell.result().changes["added"], shell.result().changes["overlapped"]) == (
        ["early", "late"],
        True,
    )


def test_long_lists_are_cut_and_hold_no_secret_and_no_denied_name(open_box, local_server):
    options = {"secrets": {"TOKEN": "hunter2-value"}, "policy": {"blocked_paths": ["private"]}}
    box = open_box(local_server, checkpoints="auto", **options)
    result = box.ok("bash", command="mkdir private z; touch private/key $TOKEN z/{1..1200}")
    assert (result.changes["counts"]["added"], len(result.changes["added"])) == (1202, 1000)
    assert result.changes["added"][:2] == ["[secret:TOKEN]", "z/1"]
    assert "hunter2" not in result.output
    assert "and 1197 more" in result.output
    box.request("POST", "/exec", json={"command": "rm $TOKEN"})
    assert journalled(box)[-1] == ("exec.run", ([], [], ["[secret:TOKEN]"]))


def test_a_call_runs_and_is_warned_when_its_checkpoint_does_not_fit(open_box, local_server):
    box = open_box(local_server, checkpoints="auto", policy={"max_checkpoint_bytes": 65536})
    result = box.ok("bash", command="head -c 200K /dev/urandom >large")
    assert [warning["code"] for warning in result.warnings] == ["checkpoint_failed"]
    assert "does not fit" in result.output
    box.sh("rm large")
    assert eventually(lambda: box.ok("bash", command="echo $RANDOM >>f").changes)


def test_a_fork_has_the_checkpoints_and_goes_its_own_way(open_box, server):
    image = {"image": busybox_image()} if server.backend == "docker" else {}
    box = open_box(server, checkpoints="auto", **image)
    box.sh("head -c 100000 /dev/urandom >same; echo 1 >f")
    box.sh("echo 2 >f")
    fork = Box(box.http, box.request("POST", "/fork").raise_for_status().json())
    try:
        assert lists(fork.ok("bash", command="touch g").changes) == (["g"], [], [])
        assert listing(fork)["items"][-1]["stored_bytes"] < 1024
        fork.ok("undo")
        fork.ok("undo")
        assert (fork.get("f"), box.get("f")) == (b"1\n", b"2\n")
    finally:
        fork.delete()


def test_in_an_image_without_git_they_count_toward_the_disk_and_root_gets_owners_back(
    open_box, docker_server
):
    box = open_box(docker_server, image=busybox_image(), user="0", limits={"disk_mb": 96})
    box.sh("mkdir d; head -c 9000000 /dev/urandom >d/f; chown -R 1234:5678 d")
    first = take(box)["id"]
    box.sh("rm -r d")
    assert listing(box)["max_bytes"] == 32 * 1024 * 1024
    assert box.request("GET", "/resources").json()["disk_bytes"] > 8 * 1024 * 1024
    restore(box, first)
    assert box.sh("stat -c %u:%g d d/f") == "1234:5678\n" * 2
