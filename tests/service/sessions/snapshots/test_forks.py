"""What a fork has of its original, and what it has not."""

import uuid
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime

from tests.support.images import busybox_image
from tests.support.tenants import journal, refusal

ODD_FILES = """
mkdir -p sub/empty locked && echo a > sub/a && ln sub/a hard && ln -s /nowhere link && mkfifo pipe
printf '\\0\\377' > "$(printf 'odd\\n\\377 name')"
echo x > locked/x && chmod 0 locked/x && chmod 500 locked
echo home > ~/note && echo tmp > /tmp/note && touch -d @1000000000 sub/a
"""
LISTING = "cd /workspace; find . ~/note /tmp/note -exec stat -c '%N %A %u %h %Y' {} + | sort | cat -v"


def test_a_fork_has_the_files_and_settings_but_not_the_processes(server, open_box, fork):
    secret = uuid.uuid4().hex
    on_docker = server.backend == "docker"
    own = (
        {"image": busybox_image(), "user": "1000", "limits": {"memory_mb": 300, "pids": 77}}
        if on_docker
        else {}
    )
    policy = {"blocked_paths_add": ["/workspace/hard"]}
    box = open_box(
        server,
        env={"E": "e"},
        secrets={"S": secret},
        labels={"a": "b"},
        policy=policy,
        preset="coding",
        **own,
    )
    box.sh(ODD_FILES)
    listing = box.sh(f"({LISTING})")
    assert "'./link' -> '/nowhere'" in listing
    box.sh("cd sub; export X='a b'; sleep 300 & true")

    copy = fork(box)

    same = ("image", "workspace", "labels", "limits", "preset", "network", "policy", "secrets", "budget")
    assert {name: copy.session[name] for name in same} == {name: box.session[name] for name in same}
    assert [copy.session[name] for name in ("state", "cwd", "forked_from", "snapshot")] == [
        *("running", "/workspace/sub", box.id, None)
    ]
    assert copy.sh('pwd; echo "$X,$E,${#S}"') == "/workspace/sub\na b,e,32\n"
    assert secret not in copy.sh("echo $S")
    assert copy.sh(f"({LISTING})") == listing
    assert copy.call("read", path="../hard").code == "path_blocked"
    sleepers = "cat /proc/[0-9]*/comm 2>/dev/null | grep -cx sleep || true"
    assert (box.sh(sleepers), copy.sh(sleepers)) == ("1\n", "0\n")

    copy.sh("echo fork > a")
    assert box.sh("cat a; echo original > a") == "a\n"
    assert [event["data"] for event in journal(box, "session.forked")] == [{"fork_id": copy.id}]
    assert journal(copy)[0]["data"]["forked_from"] == box.id
    box.delete()
    copy.request("POST", "/stop").raise_for_status()
    assert copy.sh("cat a").startswith("fork\n")
    assert server.http.get("/v1/snapshots", params={"session_id": box.id}).json()["items"] == []


def test_a_stopped_session_is_forked_without_being_woken(small_box, fork):
    small_box.sh("echo 1 > f; export V=2")
    small_box.request("POST", "/stop").raise_for_status()
    assert fork(small_box).sh("cat f; echo $V") == "1\n2\n"
    assert small_box.request("GET").json()["state"] == "stopped"


def test_a_fork_can_have_labels_and_lifetimes_of_its_own(local_server, open_box, fork):
    def lifetime_s(session):
        created, expires = (datetime.fromisoformat(session[name]) for name in ("created_at", "expires_at"))
        return round((expires - created).total_seconds(), -2)

    box = open_box(local_server, labels={"a": "b"}, idle_timeout_s=500, max_lifetime_s=5000)
    alike = fork(box).session
    other = fork(box, labels={}, idle_timeout_s=60, max_lifetime_s=700).session
    assert (alike["labels"], alike["idle_timeout_s"], lifetime_s(alike)) == ({"a": "b"}, 500, 5000)
    assert (other["labels"], other["idle_timeout_s"], lifetime_s(other)) == ({}, 60, 700)
    assert refusal(box.request("POST", "/fork", json={"policy": {}})) == (422, "invalid_request")


def test_repeats_with_one_key_make_one_fork(quick_box):
    def post(**body):
        return quick_box.request("POST", "/fork", json=body, headers={"Idempotency-Key": "once"})

    with ThreadPoolExecutor(4) as threads:
        answers = list(threads.map(lambda _: post().raise_for_status().json(), range(4)))
    quick_box.request("PATCH", json={"labels": {"changed": "since"}}).raise_for_status()
    assert answers == [post().json()] * 4
    assert refusal(post(labels={"a": "b"})) == (422, "idempotency_key_reused")
    listed = quick_box.http.get("/v1/sessions").json()["items"]
    assert [it["id"] for it in listed if it["forked_from"] == quick_box.id] == [answers[0]["id"]]
    quick_box.http.delete(f"/v1/sessions/{answers[0]['id']}").raise_for_status()


def test_a_session_that_is_writing_is_forked_and_writes_on(small_box, fork):
    churn = "i=0; while :; do i=$((i+1)); mkdir d$i; echo $i > d$i/f; rm -rf d$((i-20)); done"
    small_box.sh(f"echo kept > f; ({churn}) >/dev/null 2>&1 & until [ -d d20 ] || [ ! -d d1 ]; do :; done")
    assert fork(small_box).sh("cat f") == "kept\n"
    small_box.sh('before=$(ls); while [ "$(ls)" = "$before" ]; do :; done')


def test_each_of_many_forks_has_what_was_done_before_it_was_asked_for(quick_box, fork):
    def mark_and_fork(number):
        quick_box.sh(f"echo {number} > mark{number}")
        return fork(quick_box).sh(f"cat mark{number}")

    with ThreadPoolExecutor(3) as threads:
        assert list(threads.map(mark_and_fork, range(6))) == [f"{number}\n" for number in range(6)]


def test_a_fork_has_its_originals_network_and_way_of_taking_checkpoints(local_server, open_box, fork):
    box = open_box(local_server, checkpoints="auto", network={"mode": "allowlist", "allow": ["example.com"]})
    copy = fork(box)
    assert (copy.session["checkpoints"], copy.session["network"]) == ("auto", box.session["network"])
    assert copy.sh("echo $HTTPS_PROXY") == box.sh("echo $HTTPS_PROXY") != "\n"
