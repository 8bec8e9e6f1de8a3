"""A request that is handled in slices gets the result of one that is not."""

import base64
import contextlib
import hashlib
import json

import pytest

from tests.support.tenants import journal, refusal

MIB = 1024 * 1024
TEXT = 'a "line"\\ with 汉字 and 😀\n' * 60_000
UNKNOWN = {f"field{number}": number for number in range(190_000)}


def over_mcp(box, **params):
    message = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params}
    return box.http.post("/mcp", params={"session_id": box.id}, json=message)


FRONTS = {
    "tool": lambda box, given: box.request("POST", "/tools/write", content=json.dumps(given)),
    "UTF-16": lambda box, given: box.request(
        "POST", "/tools/write", content=json.dumps(given, ensure_ascii=False).encode("utf-16")
    ),
    "batch": lambda box, given: box.request(
        "POST", "/batch", json={"calls": [{"tool": "write", "arguments": given}]}
    ),
    "model": lambda box, given: box.request(
        "POST", "/calls", json={"name": "write", "arguments": json.dumps(given)}
    ),
    "MCP": lambda box, given: over_mcp(box, name="write", arguments=given),
}


@pytest.mark.parametrize("front", FRONTS)
def test_large_write_is_exact(quick_box, front):
    FRONTS[front](quick_box, {"path": "a.txt", "content": TEXT}).raise_for_status()
    assert quick_box.get("a.txt") == TEXT.encode()


@pytest.mark.parametrize("front", FRONTS)
def test_of_many_unknown_fields_the_first_are_named(quick_box, front):
    answer = FRONTS[front](quick_box, {"path": "a.txt", "content": ""} | UNKNOWN).text
    assert "field0: Unknown field" in answer
    assert len(answer) < 10_000


def test_many_faults_after_a_sound_start_are_counted(quick_box):
    response = quick_box.request("POST", "/exec", json={"argv": ["true"] * 5000 + [1] * 50_000})
    assert refusal(response) == (422, "invalid_request")
    assert "50000 values" in response.json()["detail"]


def test_long_list_is_not_judged_by_its_start(quick_box):
    body = {"argv": ["sh", "-c", "echo $#", *["a"] * 20_001], "stdin_base64": ""}
    assert (
        base64.b64decode(quick_box.request("POST", "/exec", json=body).json()["stdout_base64"]) == b"20000\n"
    )


def test_arguments_that_the_sandbox_could_not_take_are_refused(quick_box):
    response = quick_box.request("POST", "/exec", json={"argv": ["a" * MIB] * 65})
    assert refusal(response) == (413, "too_large")
    assert not quick_box.ok("ls").warnings


def test_mcp_message_is_large_only_in_its_arguments(quick_box):
    assert refusal(over_mcp(quick_box, name="ls", _meta={"a": TEXT})) == (413, "body_too_large")


def test_query_has_a_limit(local_server):
    assert refusal(local_server.http.get("/v1/sessions?" + "label=a&" * 300)) == (414, "url_too_long")


def test_large_input_is_passed_whole_and_journalled_in_part(quick_box):
    stdin = TEXT.encode()
    body = {"argv": ["sha256sum"], "stdin_base64": base64.encodebytes(stdin).decode()}
    output = base64.b64decode(quick_box.request("POST", "/exec", json=body).json()["stdout_base64"])
    assert output.startswith(hashlib.sha256(stdin).hexdigest().encode())
    kept = journal(quick_box, "call.started")[0]["data"]["arguments"]["input"]
    assert kept.startswith(TEXT[:60_000])
    assert kept.endswith(f"[cut from {len(stdin)} bytes]")


def test_rule_sees_the_end_of_a_large_input(local_server, open_box):
    box = open_box(
        local_server, policy={"rules": [{"arguments": {"input": "forbidden"}, "decision": "deny"}]}
    )
    body = {"argv": ["cat"], "stdin_base64": base64.b64encode(f"{TEXT}forbidden".encode()).decode()}
    assert refusal(box.request("POST", "/exec", json=body)) == (403, "denied")


def test_followers_each_get_every_event_whole(local_server, open_box):
    box = open_box(local_server)
    with contextlib.ExitStack() as stack:
        options = {"headers": {"Accept": "text/event-stream"}}
        streams = [
            stack.enter_context(box.http.stream("GET", f"{box.url}/events", **options)) for _ in range(5)
        ]
        box.ok("ls")
        # Each of these takes six characters in the journal, so the event is sent in several slices.
        box.call("edit", path="a.txt", old_string="\x01" * 60_000, new_string="汉\u2028" * 30_000)
        box.delete()
        exported = box.request("GET", "/events/export").text.splitlines()
        for stream in streams:
            lines = stream.read().decode().splitlines()
            assert [line.removeprefix("data: ") for line in lines if line.startswith("data: ")] == exported


def test_large_keyed_batch_is_replayed_whole_and_runs_once(quick_box):
    calls = [
        {"tool": "write", "arguments": {"path": "a.txt", "content": TEXT, "append": True}},
        *[{"tool": "read", "arguments": {"path": "a.txt"}}] * 8,
        {"tool": "missing"},
    ]
    options = {"json": {"calls": calls}, "headers": {"Idempotency-Key": "batch"}}
    first = quick_box.request("POST", "/batch", **options).json()
    assert [result["ok"] for result in first["results"]] == [True] * 9 + [False]
    assert quick_box.request("POST", "/batch", **options).json() == first
    assert len(journal(quick_box, "call.started")) == 9
    calls[0]["arguments"]["content"] += "."
    assert refusal(quick_box.request("POST", "/batch", **options)) == (422, "idempotency_key_reused")


def test_large_policy_is_kept_whole_and_a_fault_in_it_is_named(local_server, open_box):
    rules = [{"decision": "deny", "arguments": {"path": f"^{n}{'-' * 1000}|^secret{n}$"}} for n in range(255)]
    faulty = {"policy": {"rules": [*rules, {"decision": "deny", "arguments": {"path": "("}}]}}
    refused = local_server.http.post("/v1/sessions", json=faulty)
    assert refused.status_code == 422
    assert [fault["location"] for fault in refused.json()["errors"]] == [
        "body.policy.rules.255.arguments.path"
    ]
    assert open_box(local_server, policy={"rules": rules}).call("read", path="secret254").code == "denied"


@pytest.mark.parametrize("secrets", [{}, {"TOKEN": "wombat-4711-secret"}])
def test_long_listing_is_whole_and_masked_and_the_journal_counts_its_rest(local_server, open_box, secrets):
    policy = {"max_output_bytes": 2**20, "max_output_lines": 10_000, "grep_limit": 10_000}
    box = open_box(local_server, policy=policy, secrets=secrets)
    box.put("a.txt", "is wombat-4711-secret\n" * 5000)
    matches = box.ok("grep", pattern="is").data["matches"]
    assert [it["text"] for it in matches] == [
        "is [secret:TOKEN]" if secrets else "is wombat-4711-secret"
    ] * 5000
    *kept, rest = journal(box, "call.finished")[-1]["data"]["data"]["matches"]
    assert kept[0] == matches[0]
    assert rest == f"[{5000 - len(kept)} more items]"
