"""A model's call as it came: its mistakes, the advice that it gets, and the pipeline behind it."""

import base64
import json
import re

import pytest
from anthropic.types import ToolResultBlockParam
from openai.types.chat import ChatCompletionToolMessageParam
from openai.types.responses import ResponseApplyPatchToolCall, ResponseFunctionShellToolCall
from openai.types.responses.response_input_param import (
    ApplyPatchCallOutput,
    FunctionCallOutput,
    ShellCallOutput,
)

from tests.support.models import PNG, Speaker, advised, assert_fits
from tests.support.parts import eventually
from tests.support.tenants import journal, refusal

EDITOR = "str_replace_based_edit_tool"


@pytest.fixture(scope="module")
def stocked(shared_server):
    """For tests that change nothing that another reads."""
    box = shared_server("local").session()
    box.sh("seq 3000 > long; mkdir src; touch src/{a,b,hid}; echo hid > .ignore; echo old_string > twice")
    box.sh("echo old_string >> twice; echo secret > src/hid; head -c 60000 /dev/zero | tr '\\0' x > wide")
    box.put("dot.png", PNG)
    yield box
    box.delete()


@pytest.mark.parametrize(
    "arguments",
    [
        '{"file_path": "long", "offset": 5, "limit": 1}',
        json.dumps('{"file_path": "long", "offset": 5, "limit": 1}'),
        {"file_path": "long", "offset": "5", "limit": 1.0},
        {"file_path": "long", "offset": 5, "limit": "1", "pages": None},
    ],
)
def test_what_models_do_to_arguments_is_forgiven(stocked, arguments):
    assert Speaker(stocked, "claude-code").call("Read", arguments)["output"].startswith("     5\t5\n[")


@pytest.mark.parametrize(
    "nothing", [None, "", "{}", {"path": None, "limit": None}, {"path": "", "limit": "null"}]
)
def test_nothing_is_absent(stocked, nothing):
    assert Speaker(stocked, "soul").call("ls", nothing)["output"] == stocked.ok("ls").output


def test_text_that_looks_like_something_else_stays_text(quick_box):
    for content in ("null", "5", "", '{"a": 1}'):
        Speaker(quick_box, "toolbay").ok("write", path="007", content=content, append=None)
        assert quick_box.get("007") == content.encode()


@pytest.mark.parametrize(
    ("dialect", "name", "arguments", "said"),
    [
        (
            "claude-code",
            "Read",
            {"path": "long"},
            "path: Unknown field. Read takes file_path (required), offset",
        ),
        ("claude-code", "Read", {"file_path": None}, "file_path: Field required"),
        ("claude-code", "Read", '{"file_path": "lo', "not valid JSON"),
        ("claude-code", "Read", ["long"], "must be a JSON object"),
        ("claude-code", "Grep", {"pattern": "a", "-A": -1}, "-A: Input should be greater than or equal to 0"),
        ("cursor", "ListDir", {"ignore_globs": [{}]}, "ignore_globs.0: Input should be a valid string"),
        ("soul", "edit", {"path": "long", "old": ["1"], "new": ""}, "old: Input should be a valid string"),
        ("soul", "bash", {"command": "true", "timeout": "soon"}, "timeout: Input should be a valid number"),
        ("eliza", "FILE", {"action": "cat"}, "action: Must be one of read, write, edit, grep, glob, ls"),
        ("eliza", "FILE", {"action": ["read"]}, "action: Must be one of"),
        (
            "eliza",
            "FILE",
            {"action": "write", "file_path": "/tmp/a"},
            "content: Field required. FILE with action=write",
        ),
        ("anthropic", "bash", {}, "command: Field required, unless restart"),
        (
            "anthropic",
            EDITOR,
            {"command": "view", "path": "long", "view_range": [3, 2]},
            "view_range: Must be",
        ),
        (
            "anthropic",
            EDITOR,
            {"command": "insert", "path": "long", "insert_text": "a"},
            "insert_line: Field req",
        ),
        ("openai", "shell", {"commands": []}, "commands: List should have at least 1"),
        ("openai", "shell", {"commands": ["true"], "timeout_ms": "x"}, "timeout_ms: Input should be"),
        (
            "openai",
            "apply_patch",
            {"type": "delete_file", "path": "a\n*** Delete File: long"},
            "path: Must be",
        ),
        (
            "openai",
            "apply_patch",
            {"type": "create_file", "path": "a", "diff": "*** Delete File: long"},
            "diff: Must",
        ),
        ("toolbay", "read", {"file_path": "long"}, "file_path: Unknown field"),
    ],
)
def test_a_mistake_is_a_result_in_the_dialects_names(stocked, dialect, name, arguments, said):
    result = Speaker(stocked, dialect).call(name, arguments)

    assert (result["ok"], result["error"]["code"]) == (False, "invalid_argument")
    assert said in result["output"]
    assert result["call_id"] not in {event["call_id"] for event in journal(stocked)}


def test_a_wrong_name_gets_the_names_that_the_session_offers(open_box, local_server):
    model = Speaker(open_box(local_server, preset="read_only"), "claude-code")
    assert model.fails("unknown_tool", "read").endswith("The tools are Read, Glob, Grep.")
    assert len(model.fails("unknown_tool", "x" * 100_000)) < 200


def test_an_argument_of_another_action_is_ignored_and_named(stocked):
    arguments = {"command": "view", "path": "twice", "old_str": "a", "file_text": "", "insert_line": 0}
    result = Speaker(stocked, "anthropic").call(EDITOR, arguments)
    assert result["ok"]
    assert result["output"].endswith("[Ignored, since they belong to another action: old_str.]")


@pytest.mark.parametrize(
    ("dialect", "name", "arguments", "said"),
    [
        ("eliza", "FILE", {"action": "read", "file_path": "/workspace/long"}, "Continue with offset=2000."),
        (
            "eliza",
            "FILE",
            {"action": "read", "file_path": "/workspace/long", "offset": 4000},
            "Offset 4000 is past",
        ),
        (
            "eliza",
            "FILE",
            {"action": "read", "file_path": "/workspace/src"},
            "Use FILE with action=ls to list",
        ),
        ("anthropic", EDITOR, {"command": "view", "path": "long"}, "Continue with view_range=[2001, -1]."),
        (
            "anthropic",
            EDITOR,
            {"command": "str_replace", "path": "no", "old_str": "a"},
            "with command=create.",
        ),
        ("soul", "edit", {"path": "twice", "old": "old_string", "new": ""}, "old matches 2 places"),
        ("soul", "edit", {"path": "twice", "old": "old_string", "new": ""}, "to single one out."),
        ("soul", "bash", {"command": "sleep 9", "timeout": 0.1}, "after 0.1 s"),
        (
            "soul",
            "bash",
            {"command": "sleep 9", "timeout": 0.1},
            "Raise timeout, or run it with & at its end",
        ),
        ("soul", "find", {"pattern": "src/*", "limit": 1}, "Narrow the search to see the rest."),
        ("soul", "ls", {"limit": 1}, "Raise limit to see more."),
        ("soul", "grep", {"pattern": "secret"}, "Search in the shell to see what is hidden."),
        ("cursor", "Read", {"path": "src"}, "Use ListDir to list it."),
        ("cursor", "Read", {"path": "wide"}, "See its rest in the shell."),
        ("cursor", "Delete", {"path": "src"}, "Use the shell to delete it"),
        ("openai", "shell", {"commands": ["cat long"]}, "To see all of it, send it to a file"),
        ("openai", "apply_patch", {"type": "create_file", "path": "long", "diff": ""}, "or delete it first."),
        (
            "cursor",
            "StrReplace",
            {"path": "long", "old_string": "", "new_string": "a"},
            "fill a file, use Write",
        ),
        ("claude-code", "Read", {"file_path": "src"}, "Use Bash to list it."),
        (
            "claude-code",
            "Bash",
            {"command": "sleep 9", "timeout": 1},
            "Raise timeout, or run it with run_in_background",
        ),
        ("toolbay", "bash", {"command": "cat long"}, "with the `output` tool"),
    ],
)
def test_advice_names_only_what_the_dialect_has(stocked, dialect, name, arguments, said):
    assert said in Speaker(stocked, dialect).call(name, arguments)["output"]


@pytest.mark.parametrize(
    ("dialect", "shell", "page", "more"),
    [
        ("soul", "bash", {"offset": 2, "limit": 1}, "offset=3"),
        ("cursor", "Shell", {"offset": 2, "limit": 1}, "offset=3"),
        ("claude-code", "Bash", {"offset": 2, "limit": 1}, "offset=3"),
        ("eliza", "SHELL", {"offset": 1, "limit": 1}, "offset=2"),
        ("anthropic", "bash", {"view_range": [2, 2]}, "view_range=[3, -1]"),
    ],
)
def test_the_advice_of_a_cut_output_leads_to_its_start(stocked, dialect, shell, page, more):
    model = Speaker(stocked, dialect)
    name, arguments = advised(model.ok(shell, command="cat long"))

    result = model.call(name, arguments | page)

    assert result["output"] == f"     2\t2\n[The output has 3000 lines. Continue with {more}.]"
    assert result["tool"] == journal(stocked, "call.started")[-1]["tool"] == "output"


def test_the_advice_of_a_background_command_leads_to_its_output_and_its_end(quick_box):
    model = Speaker(quick_box, "claude-code")
    said = model.ok("Bash", command="echo up; sleep 300 | cat", run_in_background=True)
    name, arguments = advised(said)

    eventually(lambda: model.ok(name, **arguments) == "     1\tup\n[The command is still running.]")
    model.ok("Bash", command=re.search("run `(.*)`", said)[1])
    eventually(lambda: model.ok(name, **arguments).endswith("[The command was killed by SIGTERM.]"))
    assert quick_box.ok("process", action="list").data["processes"][0]["live_processes"] == 0

    name, arguments = advised(model.ok("Bash", command="(sleep 0.2; echo late) &"))
    eventually(lambda: "late" in model.ok(name, **arguments))
    assert model.fails("not_found", name, file_path="output://p0").endswith("are forgotten.")


def test_advice_names_only_what_the_caller_may_use(open_box, local_server, local_accounts):
    box = open_box(local_server, preset="coding")
    assert "Use Shell to list it." in Speaker(box, "cursor").fails("not_a_file", "Read", path=".")
    for tools in (["bash", "read"], ["bash", "output"]):
        model = Speaker(local_accounts.token(box, tools=tools), "cursor")
        assert model.ok("Shell", command="seq 3000").endswith("send it to a file.]")


def test_openais_shell_gives_what_its_commands_changed_between_them(open_box, local_server):
    box = open_box(local_server, checkpoints="auto")
    box.sh("touch kept gone back")
    commands = [
        "touch new brief; rm back; echo 1 > gone",
        "true",
        "rm brief gone; echo 1 | tee new back kept",
    ]

    changes = Speaker(box, "openai").call("shell", {"commands": commands})["changes"]

    assert (changes["added"], changes["changed"], changes["removed"]) == (["new"], ["back", "kept"], ["gone"])
    assert changes["counts"] == {"added": 1, "changed": 2, "removed": 1}


def test_a_sandboxs_text_is_not_reworded(stocked):
    soul, line = Speaker(stocked, "soul"), "[Use ls to see old_string, timeout_ms and offset=3.]"
    assert soul.ok("bash", command=f"printf %s '{line}'") == line
    first, nearest = soul.fails("no_match", "edit", path="twice", old="old_strink", new="").split("\n", 1)
    assert first.startswith("old was not found")
    assert "old_string" in nearest
    assert "old_string.py" in soul.fails("not_found", "edit", path="old_string.py", old="a", new="")


def test_rules_and_the_journal_see_the_tool_behind_the_call(open_box, local_server):
    rules = [
        {"tools": ["bash"], "command": "touch *", "decision": "deny"},
        {"tools": ["tree"], "decision": "deny"},
    ]
    box = open_box(local_server, policy={"rules": rules})

    Speaker(box, "eliza").fails("denied", "SHELL", action="run", command="touch a")
    Speaker(box, "openai").fails("denied", "shell", commands=["true", "touch a"])
    Speaker(box, "anthropic").fails("denied", EDITOR, command="view", path=".")
    Speaker(box, "cursor").ok("Write", path="b", contents="c")

    assert [event["tool"] for event in journal(box, "call.denied")] == ["bash", "bash", "tree"]
    written = journal(box, "call.started")[-1]
    assert (written["tool"], written["data"]["arguments"]["content"]) == ("write", "c")
    assert box.sh("ls") == "b\n"


def test_the_key_needs_the_right_of_the_tool_behind_the_call(quick_box, local_accounts):
    quick_box.put("a", b"a")
    token = local_accounts.token(quick_box, tools=["read"])

    Speaker(token, "eliza").ok("FILE", action="read", file_path="/workspace/a")
    writing = Speaker(token, "eliza").post(
        "FILE", {"action": "write", "file_path": "/workspace/a", "content": ""}
    )
    running = Speaker(token, "openai").post("shell", {"commands": ["rm a"]})

    assert refusal(writing) == refusal(running) == (403, "forbidden")
    assert "may not list" in Speaker(token, "anthropic").fails("not_a_file", EDITOR, command="view", path=".")
    assert quick_box.get("a") == b"a"


@pytest.mark.parametrize(
    ("dialect", "name", "arguments", "other"),
    [
        ("soul", "append", {"path": "log", "content": "a\nb\n"}, {"path": "log", "content": "c"}),
        (
            "openai",
            "shell",
            {"commands": ["echo a >> log", "echo b >> log"]},
            {"commands": ["echo a >> log"]},
        ),
    ],
)
def test_a_repeat_with_an_idempotency_key_runs_nothing(quick_box, dialect, name, arguments, other):
    model, key = Speaker(quick_box, dialect), {"Idempotency-Key": "once"}

    first = model.call(name, arguments, headers=key)

    assert model.call(name, json.dumps(arguments), headers=key) == first
    assert refusal(model.post(name, other, headers=key)) == (422, "idempotency_key_reused")
    assert quick_box.get("log") == b"a\nb\n"


@pytest.mark.parametrize(
    ("format_", "kind", "has_images"),
    [
        ("anthropic", ToolResultBlockParam, True),
        ("openai", ChatCompletionToolMessageParam, False),
        ("openai-responses", FunctionCallOutput, True),
    ],
)
def test_a_reply_is_what_the_vendors_sdk_takes(stocked, format_, kind, has_images):
    model = Speaker(stocked, "toolbay")
    for name, path in [("read", "twice"), ("read", "missing"), ("wrong", "twice"), ("read", "dot.png")]:
        result = model.call(name, {"path": path}, format=format_, id="call_7")
        assert_fits(result["reply"], kind)
        assert "call_7" in result["reply"].values()
        assert json.dumps(result["output"])[1:-1] in json.dumps(result["reply"])
        assert result["reply"].get("is_error", not result["ok"]) is not result["ok"]
    assert (base64.b64encode(PNG).decode() in json.dumps(result["reply"])) is has_images
    assert refusal(model.post("ls", {}, format=format_)) == (422, "invalid_request")


def test_openais_own_items_go_in_and_come_out(quick_box):
    def answered(item, kind):
        call = Speaker(quick_box, "openai").call(
            item.type, item.model_dump(), format="openai-responses", id="c"
        )
        assert_fits(call["reply"], kind)
        return call["reply"]

    def shell(**action):
        item = ResponseFunctionShellToolCall(type="shell_call", action=action, **ids)
        return answered(item, ShellCallOutput)

    ids = {"id": "i", "call_id": "c", "status": "completed"}
    ended = shell(commands=["echo a", "exit 3", "kill -9 $$"])["output"]
    assert [part["outcome"]["exit_code"] for part in ended] == [0, 3, 137]
    assert ended[0]["stdout"] == "a\n"
    assert shell(commands=["sleep 9"], timeout_ms=100)["output"][0]["outcome"] == {"type": "timeout"}
    cut = shell(commands=["seq 100"], max_output_length=7)
    assert cut["max_output_length"] == 7
    assert cut["output"][0]["stdout"].startswith("99\n100\n[Cut")
    failed = shell(commands=["seq 3000; exit 1"], max_output_length=5)["output"][0]["stdout"]
    assert failed.startswith("3000\n[This is the end")
    assert "at least 1" in shell(commands=[])["output"][0]["stderr"]

    quick_box.put("a", b"")
    operation = {"type": "delete_file", "path": "a"}
    item = ResponseApplyPatchToolCall(type="apply_patch_call", operation=operation, **ids)
    assert [answered(item, ApplyPatchCallOutput)["status"] for _ in range(2)] == ["completed", "failed"]
