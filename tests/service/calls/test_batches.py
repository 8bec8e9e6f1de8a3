from tests.support.tenants import journal, refusal


def bash(command):
    return {"tool": "bash", "arguments": {"command": command}}


def run(box, *calls, **options):
    return box.request("POST", "/batch", json={"calls": calls} | options).raise_for_status().json()["results"]


def codes(results):
    return [result["error"] and result["error"]["code"] for result in results]


def test_calls_run_in_order_and_each_has_its_own_result(box):
    read = {"tool": "read", "arguments": {"path": "f"}}
    results = run(box, read, bash("sleep 0.1; echo hi > f"), {"tool": "fly"}, {"tool": "read"}, read)
    assert codes(results) == ["not_found", None, "unknown_tool", "invalid_argument", None]
    assert "path: Field required" in results[3]["output"]
    assert (results[1]["data"]["exit_code"], "hi" in results[4]["output"]) == (0, True)
    assert len(journal(box, "call.finished")) == 3


def test_parallel_calls_run_side_by_side(quick_box):
    script = "touch {0}; until [ -e {1} ]; do sleep 0.02; done; echo {0}"
    results = run(quick_box, bash(script.format("a", "b")), bash(script.format("b", "a")), mode="parallel")
    assert [result["output"] for result in results] == ["a\n", "b\n"]


def test_a_batch_can_stop_at_its_first_failure(quick_box):
    results = run(quick_box, bash("true"), bash("false"), bash("touch f"), stop_on_error=True)
    assert codes(results) == [None, "command_failed", "skipped"]
    assert quick_box.call("read", path="f").code == "not_found"


def test_a_batch_is_no_way_round_the_policy(local_server, open_box):
    assert codes(run(open_box(local_server, preset="read_only"), bash("true"))) == ["denied"]


def test_a_batch_has_a_size_limit(quick_box):
    response = quick_box.request("POST", "/batch", json={"calls": [{"tool": "ls"}] * 101})
    assert refusal(response) == (422, "invalid_request")
