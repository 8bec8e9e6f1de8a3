import uuid
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest

from tests.support.parts import eventually


def test_a_session_is_created_found_and_deleted(server):
    created = server.http.post("/v1/sessions")
    assert created.status_code == 201
    session = created.json()
    url = f"/v1/sessions/{session['id']}"
    assert (session["state"], session["cwd"], session["network"]["mode"]) == ("running", "/workspace", "none")
    assert server.http.get(url).json()["id"] == session["id"]
    assert server.http.delete(url).status_code == 204
    for gone in (server.http.get(url), server.http.delete(url), server.http.post(f"{url}/tools/ls")):
        assert (gone.status_code, gone.json()["code"]) == (404, "session_not_found")


def test_deleting_a_session_removes_its_container(docker_server):
    box = docker_server.session()

    def its_containers():
        return [x for x in docker_server.containers() if x["Labels"].get("toolbay.session") == box.id]

    assert len(its_containers()) == 1
    box.delete()
    assert its_containers() == []


def test_sessions_are_listed_by_label_and_state_in_pages(local_server, open_box):
    run = uuid.uuid4().hex
    ids = [open_box(local_server, labels={"run": run, f"n{n}": "a=b"}).id for n in range(3)]

    def listed(**params):
        page = local_server.http.get("/v1/sessions", params=params).json()
        return [session["id"] for session in page["items"]], page["next_cursor"]

    first, cursor = listed(label=f"run={run}", limit=2)
    assert (first, listed(label=f"run={run}", limit=2, cursor=cursor)) == (ids[:2], (ids[2:], None))
    assert listed(label=[f"run={run}", "n1=a=b"], state="running") == ([ids[1]], None)
    assert listed(label=[f"run={run}", "n2"]) == ([ids[2]], None)
    assert listed(label=f"run={run}", state="stopped") == ([], None)


@pytest.mark.parametrize("workspace", ["/srv/my project", "/tmp/inner"])
def test_a_session_starts_in_its_workspace_with_its_variables(server, open_box, workspace):
    box = open_box(server, workspace=f"{workspace}/", env={"ODD": "a b\n$c"})
    box.ok("write", path="f", content="x")
    assert box.sh('pwd; ls; printf %s "$ODD"') == f"{workspace}\nf\na b\n$c"


def test_sessions_do_not_share_files(server, open_box):
    one, other = open_box(server), open_box(server)
    one.sh("touch /workspace/mine /tmp/mine ~/mine")
    assert other.sh("ls /workspace/mine /tmp/mine ~/mine 2>/dev/null | wc -l").strip() == "0"


def test_calls_in_one_session_run_side_by_side(box):
    # Each waits for the other, so they finish only if both run at once.
    script = "touch {}; until [ -e {} ]; do sleep 0.02; done; echo met"
    with ThreadPoolExecutor() as pool:
        assert list(pool.map(box.sh, [script.format("a", "b"), script.format("b", "a")])) == ["met\n"] * 2


def test_a_call_stops_with_its_children_when_its_caller_hangs_up(box):
    with pytest.raises(httpx.ReadTimeout):
        box.request("POST", "/tools/bash", json={"command": "sleep 300 & echo $! > pid; wait"}, timeout=2)
    assert box.get("pid").strip().isdigit()
    eventually(lambda: not box.call("bash", command="kill -0 $(cat pid)").ok)


def test_deleting_a_session_ends_its_running_call(box):
    with ThreadPoolExecutor() as pool:
        running = pool.submit(box.call, "bash", command="touch started; sleep 300")
        eventually(lambda: box.call("read", path="started").ok)
        box.delete()
        assert not running.result().ok


@pytest.mark.parametrize(
    ("preset", "offered", "withheld"),
    [("coding", "bash", "ls"), ("read_only", "ls", "bash"), ("read_only", "ls", "write")],
)
def test_a_preset_withholds_the_other_tools(local_server, open_box, preset, offered, withheld):
    arguments = {"bash": {"command": "touch f"}, "ls": {}, "write": {"path": "f", "content": ""}}
    box = open_box(local_server, preset=preset)
    denied = box.call(withheld, **arguments[withheld])
    assert (denied.code, preset in denied.output) == ("denied", True)
    assert box.call("read", path="f").code == "not_found"
    box.ok(offered, **arguments[offered])


def test_a_policy_changes_the_limits_and_the_paths(local_server, open_box):
    policy = {"max_output_lines": 2, "roots": ["/workspace", "/etc"], "blocked_paths": ["private"]}
    box = open_box(local_server, policy=policy)
    assert box.ok("bash", command="seq 5").truncated
    box.ok("read", path="/etc/passwd")
    for path in ("/tmp/f", "private/f"):
        assert box.call("write", path=path, content="").code == "path_blocked"


@pytest.mark.parametrize(
    "body",
    [
        {"image": "example.com/app"},
        {"user": "root"},
        {"limits": {"pids": 64}},
        {"network": {"mode": "bridge"}},
    ],
)
def test_the_local_back_end_refuses_what_it_cannot_do(local_server, body):
    response = local_server.http.post("/v1/sessions", json=body)
    assert (response.status_code, response.json()["code"]) == (422, "unsupported")


def test_a_bridge_needs_the_operators_leave(docker_server):
    response = docker_server.http.post("/v1/sessions", json={"network": {"mode": "bridge"}})
    assert (response.status_code, "allow_bridge" in response.json()["detail"]) == (403, True)


def test_a_blocked_path_that_a_command_turns_into_a_link_blocks_its_target(box):
    box.sh("mkdir keys && echo secret > keys/id && sleep 0.1")
    for _ in range(2):
        box.ok("read", path="keys/id")
    box.sh("ln -s $PWD/keys ~/.ssh")
    assert box.call("read", path="keys/id").code == "path_blocked"
    box.sh("sleep 0.1")
    assert box.call("read", path="keys/id").code == "path_blocked"
    box.sh("rm ~/.ssh")
    box.ok("read", path="keys/id")
