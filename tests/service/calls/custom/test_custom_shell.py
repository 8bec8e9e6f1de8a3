import json
import signal
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.parts import eventually
from tests.support.tenants import accounts_on, journal, refusal

pytestmark = pytest.mark.e2e


@pytest.mark.parametrize(
    "text", ["$(touch hit) `touch hit`; touch hit", "'\" ; touch hit #", "-n", "a\nb\\n *", "é😀", ""]
)
def test_an_argument_stays_data(custom_box, text):
    variable, _, _, stdin = custom_box.ok("show", text=text).output.split("|")
    assert variable == text
    assert json.loads(stdin) == {"count": 1, "text": text}
    assert custom_box.call("read", path="hit").code == "not_found"


def test_other_values_are_json_and_one_that_is_left_out_is_unset(custom_box):
    output = custom_box.ok("show", **{"count": 3.0, "the-list": ["a", "aa"]}).output
    assert output.startswith('unset|3|["a","aa"]|')


def test_what_fits_no_variable_is_refused_and_can_go_by_standard_input(custom_box):
    assert custom_box.call("show", text="x" * 200_000).code == "too_large"
    assert custom_box.call("show", text="a\0b").code == "invalid_argument"
    assert int(custom_box.ok("count", text="x" * 200_000).output) == len('{"text":""}\n') + 200_000


def test_each_fault_in_the_arguments_is_named_and_no_value_is_repeated(custom_box):
    slow_to_match = "a" * 5000 + "!"
    body = {"count": 0, "the-list": ["a", slow_to_match], "txt": 1}
    response = custom_box.request("POST", "/tools/show", json=body)
    assert refusal(response) == (422, "invalid_request")
    assert {error["location"] for error in response.json()["errors"]} == {"count", "the-list.1", "txt"}
    assert "aaa" not in response.text
    assert "limit" in custom_box.request("POST", "/tools/count", json={"text": "x" * 2**20}).json()["detail"]
    assert custom_box.request("POST", "/tools/show", json=[]).status_code == 422


def test_arguments_nested_as_deep_as_a_body_can_be_are_no_server_error(custom_box):
    for depth in (150, 199, 5000):
        response = custom_box.request(
            "POST", "/tools/anything", content=f'{{"a":{"[" * depth}{"]" * depth}}}'
        )
        assert response.status_code in (200, 422), response.text


def test_it_follows_the_working_directory_but_neither_takes_nor_leaves_exports(custom_server, open_box):
    box = open_box(custom_server)
    box.sh("cd /tmp; export MINE=1")
    assert box.ok("run", script='echo "$PWD $WORKSPACE $MINE"; cd /').output == "/tmp /workspace \n"
    assert box.sh("pwd") == "/tmp\n"


def test_a_failure_and_a_timeout_keep_the_output(custom_box):
    failed = custom_box.call("run", script="echo why >&2; exit 3")
    assert (failed.code, failed.data["exit_code"]) == ("command_failed", 3)
    assert failed.output == "why\n[The tool's command exited with code 3.]"
    late = custom_box.call("dawdle")
    assert (late.code, late.output) == ("timeout", "begun\n[The tool's command was killed after 500 ms.]")


def test_long_output_is_cut_and_kept(custom_box):
    result = custom_box.ok("run", script="seq 5000")
    assert result.truncated
    assert custom_box.ok("output", ref=result.data["output_ref"]).output.startswith("     1\t1\n")


def test_secrets_are_masked_and_the_journal_has_the_tools_own_name(custom_box):
    result = custom_box.ok("run", script="echo $PASSWORD")
    assert set(result.output) == {"*", "\n"}
    started, finished = (event for event in journal(custom_box) if event["call_id"] == result.call_id)
    assert (started["tool"], started["data"]["arguments"]) == ("run", {"script": "echo $PASSWORD"})
    assert finished["data"]["output"] == result.output


def test_it_runs_in_a_batch(custom_box):
    calls = [{"tool": "run", "arguments": {"script": "echo hi"}}, {"tool": "run", "arguments": {"script": 1}}]
    good, bad = custom_box.request("POST", "/batch", json={"calls": calls}).json()["results"]
    assert (good["output"], bad["error"]["code"]) == ("hi\n", "invalid_argument")


def test_it_counts_as_command_time(custom_server, open_box):
    box = open_box(custom_server, budget={"command_ms": 300})
    assert box.call("run", script="sleep 60").code == "budget_exceeded"
    assert "Nothing was run" in box.call("run", script="true").output


def test_the_right_is_the_one_that_the_operator_set(custom_server, custom_box):
    with accounts_on(custom_server) as accounts:
        viewer = accounts.key("default", "viewer")
        assert viewer.post(f"{custom_box.url}/tools/show").json()["ok"]
        assert refusal(viewer.post(f"{custom_box.url}/tools/run", json={"bad": 1})) == (403, "forbidden")
        token = accounts.token(custom_box, tools=["run"])
        token.ok("run", script="true")
        assert refusal(token.request("POST", "/tools/show")) == (403, "forbidden")


def test_a_policy_can_name_it(custom_server, open_box):
    rules = [{"tools": ["show"], "arguments": {"count": "^1$"}, "decision": "deny"}]
    box = open_box(custom_server, policy={"rules": rules, "tools": {"run": {"contexts": ["terminal"]}}})
    assert [box.call("show").code, box.call("show", count=2).code] == ["denied", None]
    assert box.call("run", script="true").code == "denied"


def test_an_argument_named_like_a_built_in_one_can_refuse_a_call_but_never_allow_it(custom_server, open_box):
    rules = [{"command": "git *", "decision": "allow"}, {"path": "/workspace", "decision": "allow"}]
    box = open_box(custom_server, policy={"rules": rules, "default_decision": "deny"})
    assert box.call("anything", command="git status", path="a").code == "denied"
    box = open_box(custom_server, policy={"rules": [{"path": ".env", "decision": "deny"}]})
    assert box.call("anything", path=".env").code == "denied"
    box.ok("anything", argv=5, env=[1], input=2, path={}, patch=None)


def test_a_repeat_gets_the_first_result_though_the_service_died_and_lost_the_tool(own_server, open_box):
    slow = {
        "description": "Slow.",
        "executor": "shell",
        "command": "echo >> ran; until [ -e go ]; do sleep .05; done",
    }
    server = own_server("docker", custom_tools={"slow": slow, "gone": slow})
    box = open_box(server, policy={"tools": {"gone": {"contexts": ["code"]}}})

    def call(name):
        return box.request("POST", f"/tools/{name}", headers={"Idempotency-Key": name})

    with ThreadPoolExecutor() as pool:
        for name in ("slow", "gone"):
            pool.submit(call, name)
        eventually(lambda: box.call("bash", command="cat ran").output == "\n\n")
        server.stop(signal.SIGKILL)
    del server.settings["custom_tools"]["gone"]
    server.start()
    box.put("go", b"")
    assert call("slow").json()["data"]["exit_code"] == 0
    eventually(lambda: "gone" in [event["tool"] for event in journal(box, "call.finished")])
    assert box.get("ran") == b"\n\n"
