import contextlib
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest

from tests.support.commands import running, until, wait_until_running
from tests.support.parts import eventually


def test_output_has_both_streams_in_the_order_written(box):
    result = box.ok("bash", command="echo a; echo b >&2; echo c >/dev/stdout; echo d >/dev/stderr")
    assert result.output == "a\nb\nc\nd\n"
    assert result.data["exit_code"] == 0
    assert result.data["timeout_ms"] == 120_000
    assert result.data["process_id"] is None
    assert not result.truncated


def test_exit_and_exec_end_only_their_own_call(box):
    result = box.call("bash", command="echo a; exit 7")
    assert (result.code, result.data["exit_code"]) == ("command_failed", 7)
    assert result.output == "a\n[The command exited with code 7.]"
    assert box.ok("bash", command="exec true").data["exit_code"] == 0
    assert box.sh("echo b") == "b\n"


def test_a_flag_that_a_command_sets_on_its_input_reaches_no_later_one(box):
    box.sh("python3 -c 'import os; os.set_blocking(0, False)'")
    assert box.sh("python3 -c 'import os; print(os.get_blocking(0))'") == "True\n"


def test_a_signal_is_told_from_an_exit_code(box):
    result = box.call("bash", command="kill -TERM $$")
    assert (result.data["exit_code"], result.data["signal"], result.data["timed_out"]) == (None, 15, False)
    assert "killed by SIGTERM" in result.output
    result = box.call("bash", command="sh -c 'kill -SEGV $$'")
    assert (result.data["exit_code"], result.data["signal"]) == (139, None)
    assert "SIGSEGV" in result.output


def test_call_ends_with_the_shell_and_its_children_run_on(box):
    assert box.sh("sleep 300 & echo ok").startswith("ok\n")
    writer = f"({until('go')}; seq 100000 && touch wrote) & echo ok"
    result = box.ok("bash", command=writer)
    assert result.output.startswith("ok\n")
    assert result.data["process_id"] in result.output
    box.sh(f"touch go; {until('wrote')}")
    assert running(box, "sleep 300")


def test_output_through_a_process_substitution_is_not_lost(quick_box):
    ref = quick_box.ok("bash", command="exec > >(cat); echo late").data["output_ref"]
    eventually(lambda: quick_box.ok("output", ref=ref).output == "     1\tlate")


def test_nothing_waits_for_input(box):
    assert box.sh("cat") == ""
    assert box.call("bash", command="read v").data["exit_code"] == 1
    assert box.call("bash", command="read v </dev/tty").code == "command_failed"
    assert box.sh("echo next") == "next\n"


def test_git_opens_no_pager_and_no_editor(box):
    commit = r"commit refs/heads/main\ncommitter a <a@example.com> %s +0000\ndata 2\nm\n\n"
    box.sh(
        "git init -qb main . && git config user.name a && git config user.email a@example.com && "
        "git config core.pager 'sleep 300' && git config core.editor 'sleep 300' && "
        f"printf '{commit}' $(seq 300) | git fast-import --quiet"
    )
    assert box.sh("git --paginate log --oneline").count("\n") == 300
    result = box.call("bash", command="touch f; git add f; git commit")
    assert result.code == "command_failed"
    assert "empty commit message" in result.output


def test_the_sessions_own_choice_of_editor_holds(open_box, local_server):
    assert open_box(local_server, env={"EDITOR": "ed"}).sh("echo $EDITOR $PAGER") == "ed cat\n"


def test_text_reaches_bash_as_written(box):
    assert box.sh("cat <<'Z'\n$x !y\nZ") == "$x !y\n"
    assert (
        box.sh("  printf '%s|' 'é\\' \"\t\" '\x01\x7f' | od -An -tx1 | tr -d ' \n'") == "c3a95c7c097c017f7c"
    )
    assert box.sh("") == box.sh("# only a comment") == ""
    result = box.call("bash", command="echo 'open")
    assert result.data["exit_code"] == 2
    assert "unexpected EOF" in result.output


def test_an_unclosed_here_document_gets_nothing_of_ours(quick_box):
    quick_box.sh("cat >f <<Z\nonly this")
    assert quick_box.get("f") == b"only this\n"


def test_status_arguments_and_line_numbers_are_the_commands_own(box):
    result = box.call("bash", command='echo "$? $# $0 $LINENO"\n\nno-such-program')
    assert result.output.startswith("0 0 bash 1\nbash: line 3: no-such-program: command not found\n")
    assert result.data["exit_code"] == 127


def test_a_command_inherits_no_descriptor_and_no_ignored_signal(box):
    assert box.sh("ls /proc/self/fd").split() == ["0", "1", "2", "3"]
    assert box.sh("yes | head -1; echo ${PIPESTATUS[0]}") == "y\n141\n"


def test_a_command_is_not_found_by_a_search_for_its_own_text(quick_box):
    assert quick_box.call("bash", command="grep -l 'need[l]e' /proc/[0-9]*/cmdline # needle").data[
        "exit_code"
    ]
    assert quick_box.call("bash", command="set | grep 'need[l]e' # needle").data["exit_code"] == 1


def test_a_command_of_several_megabytes_runs(box):
    body = "0123456789abcdé\n" * 300_000
    assert box.sh(f"wc -c <<'Z'\n{body}Z").strip() == str(len(body.encode()))


def test_a_nul_in_a_command_is_refused_unrun(quick_box):
    result = quick_box.call("bash", command="touch ran\0")
    assert result.code == "invalid_argument"
    assert "NUL" in result.output
    assert quick_box.sh("ls") == ""


@pytest.mark.parametrize(("given", "applied"), [(-5, 100), (0, 100), (10**12, 600_000)])
def test_timeout_is_clamped(quick_box, given, applied):
    assert quick_box.call("bash", command=":", timeout_ms=given).data["timeout_ms"] == applied


def test_timeout_keeps_the_output_and_ends_every_descendant(box):
    sleeps = "sleep 301", "sleep 302", "sleep 303"
    command = (
        "echo go; trap '' TERM; setsid sleep 301 & (env -i setsid sleep 303 >/dev/null 2>&1 &); sleep 302"
    )
    with ThreadPoolExecutor() as pool:
        call = pool.submit(box.call, "bash", command=command, timeout_ms=2500)
        wait_until_running(box, *sleeps)
    result = call.result()
    assert (result.code, result.data["timed_out"], result.data["exit_code"]) == ("timeout", True, None)
    assert result.output.startswith("go\n[The command timed out after 2500 ms")
    assert not running(box, *sleeps)


def test_timeout_spares_what_other_calls_started(quick_box):
    quick_box.sh("setsid sleep 305 >/dev/null 2>&1 &")
    assert quick_box.call("bash", command="yes", timeout_ms=100).code == "timeout"
    assert running(quick_box, "sleep 305")


def test_hanging_up_ends_the_command_and_its_children(box):
    with contextlib.suppress(httpx.ReadTimeout):
        command = "setsid sleep 306 & touch started; sleep 307"
        box.request("POST", "/tools/bash", json={"command": command}, timeout=1.5)
    assert box.sh("ls") == "started\n"
    eventually(lambda: not running(box, "sleep 306", "sleep 307"))


def test_orphans_leave_no_zombies(box):
    box.sh("for i in $(seq 200); do (true &); done")
    eventually(lambda: "Z" not in box.sh("cat /proc/[0-9]*/stat 2>/dev/null | cut -d' ' -f3"))


def test_a_gigabyte_of_output_keeps_its_tail_in_flat_memory(box):
    result = box.ok("bash", command="head -c 1G /dev/zero; echo END")
    assert result.truncated
    assert "END\n[" in result.output
    assert result.data["output_bytes"] == 2**30 + 4
    assert 2**30 - 64 * 2**20 <= result.data["dropped_bytes"] < 2**30
    assert f"first {result.data['dropped_bytes']} bytes were dropped" in result.output
    assert len(result.output.encode()) < 52_000
    assert int(box.sh("grep VmHWM /proc/1/status").split()[1]) < 64 * 1024


def test_long_output_keeps_its_last_lines_and_names_the_rest(quick_box):
    result = quick_box.ok("bash", command="seq 5000")
    *lines, notice = result.output.split("\n")
    assert lines == [str(number) for number in range(3001, 5001)]
    assert "5000 lines" in notice
    assert result.data["output_ref"] in notice


def test_bytes_that_are_not_text_are_replaced(box):
    result = box.call("bash", command=r"printf 'a\xff\x00b'; exit 3")
    assert result.output.startswith("a\ufffd\u2400b\n")
    assert result.data["exit_code"] == 3


def test_colours_go_and_progress_bars_collapse(box):
    assert box.sh(r"printf '\e[31m10%%\r99%%\e[0m\r\nok\r\n'") == "99%\nok\n"


def test_a_long_progress_bar_does_not_push_out_the_lines_before_it(quick_box):
    result = quick_box.ok("bash", command=r"echo first; seq 300000 | tr '\n' '\r'; echo")
    assert (result.output, result.truncated) == ("first\n300000\n", False)


def test_a_removed_working_directory_fails_one_call_unrun(box):
    box.sh("mkdir t; cd t; rmdir ../t")
    result = box.call("bash", command="touch ran; pwd")
    assert result.code == "not_found"
    assert "Nothing was run" in result.output
    assert "now the workspace" in result.output
    assert box.sh("pwd; ls") == "/workspace\n"


@pytest.mark.parametrize(("cwd", "code"), [("missing", "not_found"), ("file", "not_a_directory")])
def test_a_bad_cwd_is_named_and_changes_nothing(quick_box, cwd, code):
    quick_box.sh("mkdir d; cd d; touch file")
    result = quick_box.call("bash", command="true", cwd=cwd)
    assert result.code == code
    assert f"/workspace/d/{cwd}" in result.output
    assert quick_box.sh("pwd") == "/workspace/d\n"


def test_commands_see_none_of_the_agents_variables(box):
    names = {line.partition("=")[0] for line in box.sh("env").splitlines()}
    assert "PATH" in names
    assert not {
        name for name in names if name.upper().startswith(("LD_", "TOOLBAY", "__TOOLBAY", "LC_CTYPE"))
    }


def test_commands_are_the_first_to_be_killed_for_memory(box):
    assert box.sh("cat /proc/self/oom_score_adj") == "1000\n"


def test_a_child_that_is_just_ending_is_not_left_running(box):
    # The pipe closes early in an exit, and freeing this much memory keeps the child in it for a while.
    command = "exec 2>/dev/null; . <(exec >/dev/stdout; x=$(head -c 30000000 /dev/zero | tr '\\0' x); echo :)"
    for line in [command] * 3 + [". <(echo export A=1)"] * 20:
        result = box.ok("bash", command=line)
        assert (result.output, result.data["process_id"]) == (box.sh(":"), None)
    assert box.ok("bash", command="sleep 30 >/dev/null 2>&1 &").data["process_id"]
