import base64
import contextlib
import random
from types import SimpleNamespace

import httpx
import pytest

from tests.support.commands import running, until
from tests.support.parts import eventually

MIB = 1024 * 1024


def run(box, stdin=None, **body):
    if stdin is not None:
        body["stdin_base64"] = base64.b64encode(stdin).decode()
    response = box.request("POST", "/exec", json=body)
    assert response.status_code == 200, response.text
    result = response.json()
    streams = {name: base64.b64decode(result.pop(f"{name}_base64")) for name in ("stdout", "stderr")}
    return SimpleNamespace(**result, **streams)


def test_streams_come_back_apart_and_exact(box):
    result = run(box, command=r"printf '\xff\0\e[1m\r'; printf '\xfe' >&2; printf b; exit 70")
    assert (result.stdout, result.stderr, result.exit_code) == (b"\xff\0\x1b[1m\rb", b"\xfe", 70)


def test_arguments_meet_no_shell(box):
    words = [" $(a) `b`; && ", "", "é\n*", *["x" * 65_536] * 16]
    assert run(box, argv=["printf", "%s|", *words]).stdout.decode() == "".join(f"{word}|" for word in words)


def test_input_is_exact_and_otherwise_at_its_end(box):
    assert run(box, argv=["cat"], stdin=bytes(range(256))).stdout == bytes(range(256))
    assert run(box, argv=["cat"], stdin=b"").stdout == run(box, argv=["cat"]).stdout == b""


def test_input_may_be_wrapped_in_lines(quick_box):
    data = bytes(range(256)) * 5000
    assert run(quick_box, argv=["cat"], stdin_base64=base64.encodebytes(data).decode()).stdout == data


def test_fifty_mebibytes_pass_each_way_with_the_agent_staying_small(box):
    data = random.Random(0).randbytes(50 * MIB)
    result = run(box, argv=["tee", "/dev/stderr"], stdin=data)
    assert (result.stdout == data, result.stderr == data) == (True, True)
    assert int(box.sh("grep VmHWM /proc/1/status").split()[1]) < 48 * 1024


@pytest.mark.parametrize(
    "command", ["echo done", "exec <&-; sleep 0.1; echo done", "sleep 300 <&0 & echo done"]
)
def test_a_command_need_not_read_its_input(quick_box, command):
    assert run(quick_box, command=command, stdin=bytes(8 * MIB)).stdout == b"done\n"


def test_output_past_the_limit_is_an_error_and_ends_the_command(quick_box):
    response = quick_box.request("POST", "/exec", json={"argv": ["yes", "forever"]})
    assert (response.status_code, response.json()["code"]) == (413, "too_large")
    assert "64 MiB" in response.json()["detail"]
    assert not running(quick_box, "yes forever")


def test_timeout_signal_and_exit_code_are_told_apart(box):
    def ending(command, **body):
        result = run(box, command=command, **body)
        return result.exit_code, result.signal, result.timed_out, result.stdout

    assert ending("exit 124") == (124, None, False, b"")
    assert ending("kill -TERM $$") == (None, 15, False, b"")
    assert ending("echo so far; setsid sleep 310 & sleep 311", timeout_ms=1000) == (
        None,
        9,
        True,
        b"so far\n",
    )
    assert not running(box, "sleep 310", "sleep 311")


@pytest.mark.parametrize(
    ("program", "exit_code"), [("no-such", 127), ("./no", 127), ("/etc/passwd", 126), ("/tmp", 126)]
)
def test_a_program_that_cannot_run_exits_as_in_a_shell(quick_box, program, exit_code):
    result = run(quick_box, argv=[program, "argument"])
    assert (result.exit_code, result.stdout) == (exit_code, b"")
    assert program.removeprefix(".").encode() in result.stderr


def test_a_script_without_an_interpreter_line_runs(quick_box):
    quick_box.sh("echo 'echo \"$1\"' >script; chmod +x script")
    assert run(quick_box, argv=["./script", "a 'b"]).stdout == b"a 'b\n"


def test_it_ends_with_the_command_and_children_run_on(box):
    assert run(box, command=f"({until('go')}; seq 100000 && touch wrote) & printf done").stdout == b"done"
    box.sh(f"touch go; {until('wrote')}")


def test_hanging_up_ends_the_command(quick_box):
    with contextlib.suppress(httpx.ReadTimeout):
        quick_box.request("POST", "/exec", json={"command": "touch started; sleep 312"}, timeout=1)
    assert quick_box.sh("ls") == "started\n"
    eventually(lambda: not running(quick_box, "sleep 312"))


def test_it_neither_sees_nor_changes_the_models_shell(open_box, local_server):
    box = open_box(local_server, env={"A": "session", "B": "session"})
    box.sh("mkdir sub; cd /tmp; export A=model")
    assert run(box, command="echo $PWD $A $B $PAGER; cd /; export A=no", env={"B": "given"}).stdout == (
        b"/workspace session given\n"
    )
    assert run(box, argv=["pwd"], cwd="sub").stdout == b"/workspace/sub\n"
    assert box.sh("echo $PWD $A") == "/tmp model\n"
    assert box.ok("history", action="view").data["total"] == 2


@pytest.mark.parametrize(
    ("body", "status", "words"),
    [
        ({}, 422, "exactly one"),
        ({"argv": ["true"], "command": ""}, 422, "exactly one"),
        ({"argv": []}, 422, "argv"),
        ({"argv": ["a\0"]}, 422, "NUL"),
        ({"argv": ["echo", "x" * 200_000]}, 413, "128 KiB"),
        ({"command": ":", "env": {"A=B": ""}}, 422, "env"),
        ({"command": ":", "stdin_base64": "é"}, 422, "base64"),
        ({"command": ":", "stdin_base64": "YQ"}, 422, "base64"),
        ({"command": ":", "cwd": "missing"}, 404, "/workspace/missing"),
        ({"command": ":", "user": "nonexistent"}, 422, "nonexistent"),
        ({"command": ":", "shell": True}, 422, "shell"),
    ],
)
def test_a_bad_request_names_its_fault(quick_box, body, status, words):
    response = quick_box.request("POST", "/exec", json=body)
    assert response.status_code == status
    assert words in response.text


def test_a_root_session_runs_commands_as_any_user(open_box, docker_server):
    box = open_box(docker_server, user="root")
    box.sh("echo ann:x:2001:2002::/home/ann:/bin/sh >>/etc/passwd; echo team:x:2003:bob,ann >>/etc/group")
    who = "echo $(id -u) $(id -G) $HOME >/dev/stdout"
    assert run(box, command=who, user="ann").stdout == b"2001 2002 2003 /home/ann\n"
    assert run(box, command=who, user="2001:team").stdout == b"2001 2003 /home/ann\n"
    assert run(box, command=who, user="4321").stdout == b"4321 4321 /\n"
    assert run(box, argv=["id", "-u"], user="root").stdout == b"0\n"
    assert run(box, command="setsid sleep 313 & sleep 314", user="ann", timeout_ms=300).timed_out
    assert not running(box, "sleep 313", "sleep 314")


def test_any_other_session_may_name_only_its_own_user(open_box, docker_server):
    box = open_box(docker_server)
    assert run(box, argv=["id", "-u"], user="1000").stdout == b"1000\n"
    assert (
        box.request("POST", "/exec", json={"argv": ["id"], "user": "root"}).json()["code"]
        == "user_unavailable"
    )
