"""`POST S/cancel` stops a call by its idempotency key."""

import signal
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.box import Box
from tests.support.parts import eventually
from tests.support.tenants import journal, refusal

LONG = "setsid sleep 300 & echo $! > pid.new; mv pid.new pid; wait; touch after"
REQUESTS = {
    "tool": ("/tools/bash", {"command": LONG}),
    "model": ("/calls", {"name": "Bash", "dialect": "claude-code", "arguments": {"command": LONG}}),
    "shell": (
        "/calls",
        {"name": "shell", "dialect": "openai", "arguments": {"commands": [LONG, "touch after"]}},
    ),
    "exec": ("/exec", {"command": LONG}),
    "batch": (
        "/batch",
        {"calls": [{"tool": "bash", "arguments": {"command": each}} for each in (LONG, "touch after")]},
    ),
}


def send(box, path, body, key="k"):
    return box.request("POST", path, json=body, headers={"Idempotency-Key": key})


def cancel(box, key="k"):
    return box.request("POST", "/cancel", json={"idempotency_key": key})


def codes(response):
    answer = response.json()
    if response.is_error:
        return {answer["code"]}
    return {result["error"] and result["error"]["code"] for result in answer.get("results", [answer])}


def has(box, path):
    return box.request("GET", "/files/stat", params={"path": path}).is_success


def is_running(box):
    return box.call("bash", command="kill -0 $(cat pid)").ok


@pytest.mark.parametrize("kind", REQUESTS)
def test_a_running_call_is_stopped_with_all_that_it_started(quick_box, kind):
    with ThreadPoolExecutor() as pool:
        running = pool.submit(send, quick_box, *REQUESTS[kind])
        eventually(lambda: has(quick_box, "pid"))
        assert cancel(quick_box, "another").status_code == 204
        assert is_running(quick_box)

        assert [cancel(quick_box).status_code for _ in range(2)] == [204, 204]

        assert not is_running(quick_box)
        assert codes(running.result()) == codes(send(quick_box, *REQUESTS[kind])) == {"cancelled"}
    assert not has(quick_box, "after")


@pytest.mark.parametrize("kind", REQUESTS)
def test_a_call_that_its_cancellation_overtook_never_runs(quick_box, kind):
    assert cancel(quick_box).status_code == 204
    assert [codes(send(quick_box, *REQUESTS[kind])) for _ in range(2)] == [{"cancelled"}] * 2
    assert journal(quick_box, "call.started") == []


def test_a_finished_call_keeps_its_result(quick_box):
    first = send(quick_box, "/tools/bash", {"command": "echo done"}).json()
    assert cancel(quick_box).status_code == 204
    assert send(quick_box, "/tools/bash", {"command": "echo done"}).json() == first


def test_a_call_that_awaits_approval_is_withdrawn(local_server, open_box):
    box = open_box(local_server, policy={"rules": [{"tools": ["bash"], "decision": "ask"}]})

    def states():
        return [approval["state"] for approval in box.request("GET", "/approvals").json()["items"]]

    with ThreadPoolExecutor() as pool:
        waiting = pool.submit(send, box, *REQUESTS["tool"])
        eventually(states)
        cancel(box).raise_for_status()
        assert codes(waiting.result()) == codes(send(box, *REQUESTS["tool"])) == {"cancelled"}
    assert (states(), journal(box, "call.started")) == (["withdrawn"], [])


def test_only_a_caller_who_could_have_made_a_call_cancels_it(quick_box, local_accounts):
    viewer, agent = (
        Box(local_accounts.key("default", role), quick_box.session) for role in ("viewer", "agent")
    )
    reader = local_accounts.token(quick_box, tools=["read"])
    assert cancel(viewer).status_code == cancel(reader).status_code == 204
    cancel(agent, "raw")
    assert send(quick_box, "/exec", {"command": "true"}, "raw").is_success

    with ThreadPoolExecutor() as pool:
        running = pool.submit(send, quick_box, *REQUESTS["tool"])
        eventually(lambda: has(quick_box, "pid"))
        assert refusal(cancel(viewer)) == refusal(cancel(reader)) == (403, "forbidden")
        assert is_running(quick_box)
        cancel(agent).raise_for_status()
        assert codes(running.result()) == {"cancelled"}


def test_cancelling_works_across_a_restart(own_server):
    server = own_server("docker")
    box = server.session()
    cancel(box, "early").raise_for_status()
    with ThreadPoolExecutor() as pool:
        pool.submit(send, box, *REQUESTS["batch"])
        eventually(lambda: has(box, "pid"))
        server.stop(signal.SIGKILL)
    server.start()

    cancel(box).raise_for_status()

    eventually(lambda: not is_running(box))
    assert codes(send(box, *REQUESTS["batch"])) == {"cancelled"}
    assert codes(send(box, "/tools/bash", {"command": "touch after"}, "early")) == {"cancelled"}
    assert not has(box, "after")
