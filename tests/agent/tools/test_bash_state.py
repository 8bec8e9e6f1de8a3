"""What carries over from one `bash` call to the next."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.commands import finish, start, until

CHANGE = "cd /tmp; export V=kept"


def test_directory_exports_and_unsets_carry_over(open_box, server):
    box = open_box(server, env={"GIVEN": "1"})
    assert box.ok("bash", command=r"export V=$'a\nb'; PLAIN=1; cd /tmp").data["cwd"] == "/tmp"
    assert box.sh('echo "$V"; pwd; echo "${PLAIN-unset} $GIVEN"') == "a\nb\n/tmp\nunset 1\n"
    box.sh("unset V GIVEN; cd -")
    assert box.sh('echo "${V-unset} ${GIVEN-unset} $PWD"') == "unset unset /workspace\n"


@pytest.mark.parametrize(
    ("command", "output", "exit_code"),
    [
        (f"{CHANGE}; exit 3", "", 3),
        (f"set -euo pipefail; {CHANGE}; false; echo no", "", 1),
        (f"{CHANGE}; f() {{ exit 4; }}; f >/dev/null", "", 4),
        (f"trap 'echo bye $?' EXIT; {CHANGE}; (exit 5)", "bye 5\n", 5),
        (f"trap 'echo bye $?' EXIT; {CHANGE}; exit 3", "bye 3\n", 3),
        (f"set -e; trap 'echo bye $?; exit 9' 0; {CHANGE}; false", "bye 1\n", 9),
        (f"trap '{CHANGE}' EXIT", "", 0),
        (f". <(echo 'tr'ap \\'echo bye\\' EXIT); {CHANGE}", "bye\n", 0),
        (f"trap 'echo no' EXIT; trap - EXIT; {CHANGE}; exit 3", "", 3),
        (f"(trap 'echo sub' EXIT; cd /usr); {CHANGE}; exit 3", "sub\n", 3),
        (f"trap 'echo err' ERR; trap 'echo bye' EXIT; {CHANGE}; false", "err\nbye\n", 1),
        (f"f() {{ trap 'echo r' RETURN; echo f; }}; trap 'echo bye' EXIT; f; {CHANGE}", "f\nr\nbye\n", 0),
        (f"{CHANGE}; set -x; echo a", "++ echo a\na\n", 0),
        (f"{CHANGE}; set -x; exit 3", "++ exit 3\n", 3),
        (f"{CHANGE}; set -v\necho a", "echo a\na\n", 0),
        (f"{CHANGE}; set -v\nexit 3", "exit 3\n", 3),
        (f"{CHANGE}; set -a -C -f -o posix; export SHELLOPTS", "", 0),
        (f"{CHANGE}; export IFS=/t_ PATH=/nowhere", "", 0),
        (f"{CHANGE}; export BASH_ENV=/dev/zero; unset PWD", "", 0),
        (
            f'{CHANGE}; for f in builtin unset declare printf pwd set; do eval "$f() {{ echo no; }}"; done',
            "",
            0,
        ),
        (f"{CHANGE}; read() {{ exit 9; }}; export -f read", "", 0),
        (f"shopt -s expand_aliases; alias builtin=false pwd=false declare=false\n{CHANGE}; exit 3", "", 3),
        (f"exec >/tmp/log 2>&1; {CHANGE}; echo hidden", "", 0),
        (f'{CHANGE}; for fd in {{0..1023}}; do eval "exec $fd>&-"; done; exit 3', "", 3),
        (f"{CHANGE}; ulimit -f 0", "", 0),
        (f"{CHANGE}; declare -ax A=(1 $'x\\ndeclare -x V=\"no\"'); declare -x EMPTY", "", 0),
    ],
)
def test_state_carries_over_whatever_the_command_does_to_its_shell(quick_box, command, output, exit_code):
    result = quick_box.call("bash", command=command)
    ending = f"[The command exited with code {exit_code}.]" if exit_code else ""
    assert (result.output, result.data["exit_code"]) == (output + ending, exit_code)
    assert quick_box.sh('((0)); echo $PWD "$V" $- ${!__toolbay_s*}') == "/tmp kept hBc\n"


@pytest.mark.parametrize("locale", ["C", "C.UTF-8"])
def test_every_byte_of_a_value_and_of_a_directory_survives(quick_box, locale):
    value = bytes(range(1, 256)) + "é😀\\\n".encode()
    quoted = "".join(f"\\x{byte:02x}" for byte in value)
    quick_box.sh(rf"""export LC_ALL={locale} V=$'{quoted}' W='"$`\ é'; mkdir $'\xff \n'; cd $'\xff \n'""")
    quick_box.sh('printf %s "$V|$W|$PWD" >/workspace/out')
    assert quick_box.get("/workspace/out") == value + '|"$`\\ é|/workspace/'.encode() + b"\xff \n"


def test_a_virtual_environment_stays_active_until_it_is_left(box):
    path = box.sh("echo $PATH")
    box.sh("python3 -m venv --without-pip .venv && source .venv/bin/activate")
    assert box.sh("python -c 'import sys; print(sys.prefix)'") == "/workspace/.venv\n"
    box.sh("deactivate")
    assert box.sh("echo $PATH$VIRTUAL_ENV") == path


def test_a_linked_directory_keeps_its_name(quick_box):
    quick_box.sh("mkdir -p a/b; ln -s a/b link; cd link")
    assert quick_box.sh("pwd; cd ..; pwd") == "/workspace/link\n/workspace\n"


def test_a_slow_call_does_not_undo_a_quick_one(quick_box):
    quick_box.sh("export A=old B=old")
    with ThreadPoolExecutor() as pool:
        slow = pool.submit(quick_box.sh, f"touch started; {until('/workspace/go')}; export B=slow")
        quick_box.sh(f"{until('started')}; cd /tmp; export A=quick")
        quick_box.sh("touch /workspace/go")
        slow.result()
    assert quick_box.sh("echo $PWD $A $B") == "/tmp quick slow\n"


def test_calls_side_by_side_each_keep_their_own_exports(quick_box):
    with ThreadPoolExecutor(12) as pool:
        outputs = list(pool.map(lambda n: quick_box.sh(f"export V{n}={n}; echo {n}"), range(48)))
    assert outputs == [f"{n}\n" for n in range(48)]
    assert quick_box.sh("echo " + " ".join(f"$V{n}" for n in range(48))).split() == [
        str(n) for n in range(48)
    ]


def test_cwd_argument_is_for_one_call_unless_the_command_moves(quick_box):
    quick_box.sh("mkdir -p a/b")
    result = quick_box.ok("bash", command="pwd", cwd="a/")
    assert (result.output, result.data["cwd"]) == ("/workspace/a\n", "/workspace")
    assert quick_box.ok("bash", command="cd b", cwd="a").data["cwd"] == "/workspace/a/b"
    assert quick_box.ok("bash", command='[ "$PWD" = "$HOME" ]', cwd="~").data["cwd"] == "/workspace/a/b"


@pytest.mark.parametrize(
    "export",
    [
        "export BIG=$(printf %200000s)",
        "v=$(printf %100000s); export BIG{1..30}=$v BIG=$v$v",
        "export BIG=$(printf %9000000s)",
    ],
)
def test_an_export_too_large_to_run_programs_with_is_left_behind(quick_box, export):
    assert "Too large to carry over" in quick_box.sh(f"cd /tmp; {export}")
    assert quick_box.sh("/bin/echo $PWD ${#BIG}") == "/tmp 0\n"


def test_a_background_command_gets_the_state_and_changes_none(quick_box):
    quick_box.sh(CHANGE)
    assert finish(quick_box, start(quick_box, "echo $PWD $V; cd /; export V=no")).output.startswith(
        "/tmp kept\n"
    )
    assert quick_box.sh("echo $PWD $V") == "/tmp kept\n"


def test_calls_work_after_the_state_directory_is_emptied(quick_box):
    quick_box.sh("seq 100000; rm -rf /.toolbay/state/*")
    quick_box.sh(CHANGE)
    assert quick_box.sh("echo $PWD $V") == "/tmp kept\n"


@pytest.mark.parametrize("deleter", ["the same call", "a later call", "the background", "exec after a stop"])
def test_the_state_outlasts_a_stop_after_its_directory_is_emptied(box, deleter):
    delete = "rm -rf /.toolbay/state/*"
    box.sh(f"{delete}; {CHANGE}" if deleter == "the same call" else CHANGE)
    if deleter == "a later call":
        box.sh(delete)
    elif deleter == "the background":
        finish(box, start(box, delete))
    elif deleter == "exec after a stop":
        box.request("POST", "/stop").raise_for_status()
        assert box.request("POST", "/exec", json={"command": delete}).json()["exit_code"] == 0
    box.request("POST", "/stop").raise_for_status()
    assert box.sh("echo $PWD $V").startswith("/tmp kept\n")


def test_kept_output_and_checkpoints_say_that_they_are_gone_and_then_carry_on(box):
    def take():
        return box.request("POST", "/checkpoints", json={}).raise_for_status().json()["id"]

    def restore(checkpoint):
        return box.request("POST", f"/checkpoints/{checkpoint}/restore", json={})

    ref = box.ok("bash", command="echo one >file; seq 100000").data["output_ref"]
    lost = take()
    box.sh("echo two >file; rm -rf /.toolbay/state/*")
    assert "bytes were dropped" in box.call("output", ref=ref).output
    assert "damaged" in restore(lost).json()["detail"]
    assert box.get("file") == b"two\n"

    kept = take()
    ref = box.ok("bash", command="echo three >file; seq 100000").data["output_ref"]
    box.request("POST", "/stop").raise_for_status()
    assert "100000" in box.ok("output", ref=ref, offset=-1).output
    restore(kept).raise_for_status()
    assert box.get("file") == b"two\n"
