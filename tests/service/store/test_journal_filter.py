"""A key sees only the contents of calls that it could have made."""

import itertools
import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.box import Box
from tests.support.parts import eventually
from tests.support.tenants import accounts_on, journal, refusal

MARKER = "zebra4711quokka"


@pytest.fixture
def seen_by(local_accounts, quick_box):
    return lambda role, **body: Box(local_accounts.key("default", role, **body), quick_box.session)


def exported(box):
    return box.request("GET", "/events/export").raise_for_status().text


def withheld_tools(box):
    return {event["tool"] for event in journal(box) if event.get("withheld")}


def test_each_role_sees_the_calls_that_it_could_have_made(quick_box, seen_by):
    quick_box.ok("write", path="f", content="text")
    quick_box.ok("read", path="f")
    quick_box.request("POST", "/checkpoints", json={}).raise_for_status()
    quick_box.request("GET", "/checkpoints").raise_for_status()
    quick_box.ok("recall", query="text")
    quick_box.sh("true")
    quick_box.request("POST", "/exec", json={"command": "true", "env": {"A": MARKER}}).raise_for_status()
    quick_box.request("GET", "/checkpoints/cp_1/patch").raise_for_status()
    raw = {"exec.run", "checkpoints.patch"}
    assert withheld_tools(seen_by("viewer")) == {*raw, "bash", "recall", "write", "checkpoints.take"}
    assert withheld_tools(seen_by("admin")) == {*raw, "bash", "recall"}
    assert withheld_tools(seen_by("agent")) == raw
    assert exported(seen_by("agent", extra_rights=["raw"])) == exported(quick_box)


def test_a_withheld_call_keeps_its_envelope_and_how_it_went(local_server, local_accounts, open_box):
    box = open_box(local_server, policy={"rules": [{"command": "rm *", "decision": "deny"}]})
    failed = box.call("bash", command=f'echo \',"duration_ms":7,"data":{MARKER}\'; false')
    assert MARKER in box.call("bash", command=f"rm {MARKER}").output
    viewer = Box(local_accounts.key("default", "viewer"), box.session)
    whole, seen = journal(box)[1:], journal(viewer)[1:]
    assert [event.pop("data") for event in seen] == [
        {},
        {"ok": False, "error": {"code": "command_failed"}, "duration_ms": failed.duration_ms},
        {"error": {"code": "denied"}},
    ]
    for stored, event in zip(whole, seen, strict=True):
        del stored["data"]
        assert event == stored | {"withheld": True, "previous_hash": None, "hash": ""}


def test_no_hash_confirms_a_guess_wherever_the_reader_starts(quick_box, seen_by):
    viewer = seen_by("viewer")
    quick_box.ok("ls")
    assert exported(viewer) == exported(quick_box)
    assert viewer.request("GET", "/events/verify").json() == quick_box.request("GET", "/events/verify").json()
    quick_box.sh(f"echo {MARKER}")
    quick_box.ok("ls")
    quick_box.delete()
    whole = journal(quick_box)
    expected = [event["hash"] for event in whole[:3]] + [""] * 5
    # Each key is new, so nothing is remembered of what came before its cursor.
    for cursor in (0, 2, 4, 6):
        page = seen_by("viewer").request("GET", "/events", params={"cursor": cursor}).json()["items"]
        assert [event["hash"] for event in page] == expected[cursor:]
    headers = {"Accept": "text/event-stream", "Last-Event-ID": "5"}
    stream = seen_by("viewer").request("GET", "/events", headers=headers).text
    events = [json.loads(line[6:]) for line in stream.splitlines() if line.startswith("data: ")]
    assert events == [event | {"previous_hash": None, "hash": ""} for event in whole[5:]]
    text = exported(viewer)
    assert MARKER not in text
    assert not any(event["hash"] in text for event in whole[3:])
    verified = seen_by("viewer").request("GET", "/events/verify").json()
    assert verified == {"valid": True, "events": 8, "head_hash": None, "fault": None}


def test_least_roles_and_custom_tools_decide_as_they_do_for_a_call(own_server):
    tool = {"description": "It prints.", "executor": "shell", "command": f"seq 9000; echo {MARKER}"}
    server = own_server(
        "local",
        custom_tools={"open": tool | {"risk": "read", "command": "seq 9000"}, "risky": tool},
        policy={"tools": {"write": {"least_role": "viewer"}}},
    )
    box = server.session(policy={"tools": {"ls": {"least_role": "agent"}}})
    for name in ("open", "risky", "ls"):
        box.ok(name)
    box.ok("write", path="f", content="")
    with accounts_on(server) as accounts:
        viewer = Box(accounts.key("default", "viewer"), box.session)
        assert withheld_tools(viewer) == {"risky", "ls"}
        assert (
            viewer.ok("output", ref=viewer.ok("open").data["output_ref"], offset=-1).data["end_line"] == 9000
        )
        assert viewer.call("output", ref=box.ok("risky").data["output_ref"]).code == "not_found"

        with viewer.http.stream(
            "GET", f"{box.url}/events?tail=0", headers={"Accept": "text/event-stream"}
        ) as live:
            policy = {"tools": {"glob": {"least_role": "owner"}}}
            server.http.patch("/v1/tenants/default", json={"policy": policy}).raise_for_status()
            box.ok("glob", pattern=MARKER)
            events = (json.loads(line[6:]) for line in live.iter_lines() if line.startswith("data: "))
            assert [event.get("withheld") for event in itertools.islice(events, 3)] == [None, True, True]

        server.sql("""UPDATE events SET line = replace(line, '"tool":"open"', '"tool":"gone"')""")
        gone = [event for event in journal(viewer) if event["tool"] == "gone"]
        assert [event.get("withheld") for event in gone] == [True, True, None, None]


def test_recall_and_output_find_nothing_of_a_call_that_is_withheld(quick_box, seen_by, local_accounts):
    printed = quick_box.ok("bash", command=f"seq 9000; echo {MARKER}")
    process_id = printed.data["output_ref"]
    (hit,) = quick_box.ok("recall", query=MARKER).data["hits"]
    second_hand = [
        quick_box.ok("recall", query=MARKER),
        quick_box.ok("output", ref=hit["ref"]),
        quick_box.ok("output", ref=process_id, offset=-1),
    ]
    refs = [hit["ref"], hit["arguments_ref"], process_id, *(it.call_id for it in [printed, *second_hand])]
    token = local_accounts.token(quick_box, tools=["read", "output", "recall"])
    for caller in (seen_by("viewer"), seen_by("admin"), token):
        for tool in (None, "bash", "output"):
            assert caller.ok("recall", query=MARKER, tool=tool).data == {"hits": [], "total_matches": 0}
        assert {caller.call("output", ref=ref).code for ref in refs} == {"not_found"}
    with_shell = local_accounts.token(quick_box, tools=["bash", "output", "recall"])
    own = with_shell.ok("output", ref=process_id, offset=-1)
    assert MARKER in with_shell.ok("output", ref=own.call_id).output
    assert with_shell.call("output", ref=second_hand[0].call_id).code == "not_found"
    assert MARKER in seen_by("agent").ok("output", ref=second_hand[0].call_id).output


def test_an_idempotency_key_replays_nothing_that_its_caller_may_not_see(quick_box, seen_by):
    printed, viewer = quick_box.ok("bash", command=f"echo {MARKER} | tee f"), seen_by("viewer")
    for path, body in (
        ("/tools/output", {"ref": printed.call_id}),
        ("/tools/recall", {"query": "echo"}),
        ("/batch", {"calls": [{"tool": "bash", "arguments": {"command": "cat f"}}]}),
    ):
        asked = {"json": body, "headers": {"Idempotency-Key": path}}
        assert MARKER in quick_box.request("POST", path, **asked).text
        assert refusal(viewer.request("POST", path, **asked)) == (422, "idempotency_key_reused")
        asked["headers"] = {"Idempotency-Key": f"own {path}"}
        assert viewer.request("POST", path, **asked).json() == viewer.request("POST", path, **asked).json()


def test_an_approver_sees_what_it_approves_and_a_viewer_does_not(local_server, local_accounts, open_box):
    box = open_box(local_server, policy={"rules": [{"command": "echo *", "decision": "ask"}]})
    viewer = Box(local_accounts.key("default", "viewer"), box.session)
    approver = Box(local_accounts.key("default", "viewer", extra_rights=["approve"]), box.session)
    with ThreadPoolExecutor(1) as pool:
        held = pool.submit(box.sh, f"echo {MARKER}")
        (approval,) = eventually(lambda: approver.request("GET", "/approvals").json()["items"])
        assert (approval["arguments"]["command"], approval["withheld"]) == (f"echo {MARKER}", False)
        one = f"/approvals/{approval['id']}"
        approver.request("POST", f"{one}/approve", json={"note": f"{MARKER} is fine"}).raise_for_status()
        held.result()
    for url in (f"{box.url}{one}", f"{box.url}/approvals", "/v1/approvals", f"{box.url}/events"):
        text = viewer.http.get(url).raise_for_status().text
        assert approval["id"] in text
        assert MARKER not in text
    assert viewer.request("GET", one).json()["withheld"]
    assert journal(viewer, "approval.decided")[0]["data"] == {
        "approval_id": approval["id"],
        "state": "approved",
    }
    assert [event["type"] for event in journal(approver) if MARKER in str(event)] == [
        "approval.requested",
        "approval.decided",
    ]


def test_what_one_key_was_approved_to_read_stays_behind_the_rule(local_server, local_accounts, open_box):
    rule = {"tools": ["read"], "path": ".env", "decision": "ask"}
    box = open_box(local_server, policy={"rules": [rule]})
    box.put(".env", f"PASSWORD={MARKER}")
    asker, viewer = (Box(local_accounts.key("default", "viewer"), box.session) for _ in range(2))
    approver = Box(local_accounts.key("default", "viewer", extra_rights=["approve"]), box.session)
    keyed = {"json": {"path": ".env"}, "headers": {"Idempotency-Key": "one"}}
    viewer.ok("ls")
    assert not journal(viewer, "call.finished")[-1].get("withheld")
    with ThreadPoolExecutor(1) as pool:
        held = pool.submit(asker.request, "POST", "/tools/read", **keyed)
        (approval,) = eventually(lambda: box.request("GET", "/approvals").json()["items"])
        box.request("POST", f"/approvals/{approval['id']}/approve").raise_for_status()
        call_id = held.result().json()["call_id"]
    assert MARKER in asker.request("POST", "/tools/read", **keyed).text
    assert refusal(viewer.request("POST", "/tools/read", **keyed)) == (422, "idempotency_key_reused")

    def ways(reader):
        found = reader.ok("recall", query="PASSWORD")
        texts = exported(reader), found.output, reader.call("output", ref=call_id).output
        return [*(MARKER in text for text in texts), found.data["total_matches"] > 0]

    assert ways(asker) == ways(approver) == ways(box) == [True] * 4
    assert ways(viewer) == [False] * 4
    assert MARKER not in exported(viewer)


def test_no_character_splits_an_event_for_a_reader_of_lines(quick_box):
    breaks = "".join(char for char in map(chr, range(0x3000)) if len(f"a{char}b".splitlines()) > 1)
    quick_box.ok("write", path="f", content=breaks)
    quick_box.delete()
    events = [json.loads(line) for line in exported(quick_box).splitlines()]
    assert events[1]["data"]["arguments"]["content"] == breaks
    stream = quick_box.request("GET", "/events", headers={"Accept": "text/event-stream"}).text
    assert [json.loads(line[6:]) for line in stream.splitlines() if line.startswith("data: ")] == events
    assert quick_box.request("GET", "/events/verify").json()["valid"]
