import hashlib
import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.parts import eventually
from tests.support.tenants import journal, refusal


def verify(box):
    return box.request("GET", "/events/verify").json()


def test_every_call_and_change_of_state_is_recorded_with_who_did_it(local_accounts, quick_box):
    token = local_accounts.token(quick_box, name="model")
    result = token.ok("bash", command="echo hi")
    quick_box.put("f", b"x")
    quick_box.request("POST", "/stop")
    quick_box.request("POST", "/start")
    quick_box.delete()
    events = journal(quick_box)
    assert [(event["type"], event["tool"], event["actor"]["name"]) for event in events] == [
        ("session.created", None, "operator"),
        ("token.created", None, "operator"),
        ("call.started", "bash", "model"),
        ("call.finished", "bash", "model"),
        ("call.started", "files.upload", "operator"),
        ("call.finished", "files.upload", "operator"),
        ("session.stopped", None, "operator"),
        ("session.started", None, "operator"),
        ("session.deleted", None, "operator"),
    ]
    started, finished = events[2:4]
    assert started["call_id"] == finished["call_id"] == result.call_id
    assert (started["data"]["arguments"]["command"], finished["data"]["output"]) == ("echo hi", "hi\n")
    assert token.http.key["key"] not in str(events)


def test_a_long_argument_is_cut_and_its_neighbours_are_kept(quick_box):
    quick_box.ok("write", content="x" * 1_000_000, path="big")
    arguments = journal(quick_box, "call.started")[0]["data"]["arguments"]
    assert arguments["path"] == "big"
    assert len(arguments["content"]) < 70_000
    assert arguments["content"].endswith("more characters]")


def test_the_export_of_racing_calls_is_one_chain_that_anyone_can_check(quick_box):
    with ThreadPoolExecutor(10) as pool:
        list(pool.map(lambda n: quick_box.ok("write", path=f"f{n}", content="é\u2028\n"), range(30)))
    lines = quick_box.request("GET", "/events/export").content.removesuffix(b"\n").split(b"\n")
    previous = None
    for seq, line in enumerate(lines, 1):
        event = json.loads(line)
        assert (event["seq"], event["previous_hash"]) == (seq, previous)
        previous = hashlib.sha256(line[: line.rindex(b',"hash":')] + b"}").hexdigest()
        assert event["hash"] == previous
    assert verify(quick_box) == {"valid": True, "events": 61, "head_hash": previous, "fault": None}

    paged, cursor = [], "0"
    while cursor:
        page = quick_box.request("GET", "/events", params={"limit": 7, "cursor": cursor}).json()
        paged, cursor = paged + page["items"], page["next_cursor"]
    assert paged == [json.loads(line) for line in lines]


@pytest.mark.parametrize(
    ("tampering", "sound"),
    [
        ("UPDATE events SET line = replace(line, 'echo hi', 'echo ho') WHERE session_id = ?", 1),
        ("DELETE FROM events WHERE session_id = ? AND seq = 2", 1),
        ("DELETE FROM events WHERE session_id = ? AND seq = 3", 2),
    ],
)
def test_a_changed_or_missing_event_is_noticed(local_server, quick_box, tampering, sound):
    quick_box.sh("echo hi")
    local_server.sql(tampering.replace("?", f"'{quick_box.id}'"))
    found = verify(quick_box)
    assert (found["valid"], found["events"], str(sound + 1) in found["fault"]) == (False, sound, True)


def test_pages_of_any_length_give_each_event_once(quick_box):
    for _ in range(16):
        quick_box.ok("ls")
    for limit in range(1, 35):
        page = quick_box.request("GET", "/events", params={"limit": limit}).json()
        assert [event["seq"] for event in page["items"]] == list(range(1, min(limit, 33) + 1))
        assert page["next_cursor"] == (str(limit) if limit < 33 else None)


def test_the_live_journal_resumes_after_an_event_and_ends_with_the_session(quick_box):
    headers = {"Accept": "text/event-stream", "Last-Event-ID": "1"}
    with quick_box.http.stream("GET", f"{quick_box.url}/events", headers=headers) as stream:
        events = (json.loads(line[5:]) for line in stream.iter_lines() if line.startswith("data:"))
        quick_box.ok("ls")
        assert next(events)["seq"] == 2
        quick_box.delete()
        assert [event["type"] for event in events] == ["call.finished", "session.deleted"]


def test_a_journal_has_a_size_limit_and_goes_when_its_retention_has_passed(own_server):
    settings = {"retention_s": 0, "max_session_mb": 1, "max_field_chars": 2**21}
    server = own_server("local", journal=settings, lifetimes={"sweep_interval_s": 0.1})
    gone, kept = server.session(), server.session()
    gone.ok("write", path="f", content="x" * 2**20)
    assert refusal(gone.request("POST", "/tools/ls")) == (409, "journal_full")
    kept.ok("ls")
    gone.delete()
    eventually(lambda: gone.request("GET", "/events").status_code == 404)
    assert server.sql("SELECT DISTINCT session_id FROM events") == [(kept.id,)]


def test_a_slow_read_is_in_the_journal_before_it_ends(own_server):
    command = "until [ -e go ]; do sleep 0.05; done"
    tool = {"description": "Wait.", "executor": "shell", "command": command, "risk": "read"}
    box = own_server("local", custom_tools={"wait": tool}).session()
    with ThreadPoolExecutor(1) as pool:
        waiting = pool.submit(box.request, "POST", "/tools/wait", json={})
        try:
            eventually(lambda: journal(box, "call.started"))
            assert not journal(box, "call.finished")
        finally:
            box.put("go", b"")
        assert waiting.result().json()["ok"]
