"""Commands when the sandbox runs out of something, or is restarted."""

import pytest

from tests.support.commands import finish, run_without_service, start
from tests.support.parts import eventually, need_backend

pytestmark = pytest.mark.e2e

FILL_PROCESS_TABLE = """
import os, time
if not os.fork():
    while True:
        try:
            if not os.fork():
                time.sleep(300)
        except OSError:
            time.sleep(0.01)
"""


def test_running_out_of_memory_is_named_with_the_limit(open_box, docker_server):
    box = open_box(docker_server, limits={"memory_mb": 128})
    result = box.call("bash", command="python3 -c 'b\"x\" * 2**29'")
    assert result.code == "out_of_memory"
    assert "128 MiB" in result.output
    assert box.call("bash", command="kill -KILL $$").code == "command_failed"
    assert finish(box, start(box, "python3 -c 'b\"x\" * 2**29'")).data["process"]["out_of_memory"]


def test_many_small_children_that_exhaust_memory_leave_the_session_working(open_box, docker_server):
    box = open_box(docker_server, limits={"memory_mb": 128})
    children = "for i in {1..40}; do (printf -v v %8388608s; sleep 300; :) & pids+=($!); done"
    until_one_dies = "while :; do for p in ${pids[@]}; do kill -0 $p || kill -KILL 0; done; sleep 0.05; done"
    assert box.call("bash", command=f"{children}; {until_one_dies}").code == "out_of_memory"
    assert box.sh("echo next") == "next\n"


def test_output_far_larger_than_the_memory_limit_kills_nothing(open_box, docker_server):
    box = open_box(docker_server, limits={"memory_mb": 64})
    assert "Out of memory" not in box.sh("yes | head -c 300M")


def test_running_out_of_processes_is_named_with_the_limit(open_box, docker_server):
    box = open_box(docker_server, limits={"pids": 40})
    threads = (
        "import threading, time\nwhile 1: threading.Thread(target=time.sleep, args=[9], daemon=True).start()"
    )
    result = box.call("bash", command=f"python3 -c '{threads}'")
    assert result.code == "too_many_processes"
    assert "limit of 40" in result.output


def test_what_used_up_the_process_limit_can_be_listed_and_killed(open_box, docker_server):
    box = open_box(docker_server, limits={"pids": 40})
    box.sh(f"exec python3 -c '{FILL_PROCESS_TABLE}'")
    eventually(lambda: box.call("bash", command=":").code == "too_many_processes")
    (info,) = box.ok("process", action="list").data["processes"]
    assert info["live_processes"] > 20
    assert box.ok("process", action="kill", id=info["id"]).data["process"]["live_processes"] == 0
    assert box.sh("echo next | cat") == "next\n"


def test_a_timeout_ends_a_command_that_keeps_the_process_table_full(open_box, docker_server):
    box = open_box(docker_server, limits={"pids": 40})
    result = box.call(
        "bash", command=f"exec python3 -c '{FILL_PROCESS_TABLE}time.sleep(300)'", timeout_ms=2000
    )
    assert result.code == "timeout"
    assert box.ok("process", action="list").data["processes"] == []
    assert box.sh("echo next | cat") == "next\n"


def test_commands_work_on_a_full_disk(tmp_path):
    need_backend("local")
    small_disk = ["bwrap", "--dev-bind", "/", "/", "--size", "1048576", "--tmpfs", tmp_path]
    commands = ["cat /dev/zero >fill", "cd /tmp; export V=kept; seq 500000", "echo $PWD $V"]
    full, long, state = run_without_service(tmp_path, commands, small_disk)
    assert "No space left" in full
    assert "\n499999\n500000\n[" in long
    assert state == "/tmp kept\n"


def test_state_output_and_history_outlast_the_agent_and_running_jobs_are_lost(own_server):
    server = own_server("local")
    box = server.session()
    ref = box.ok("bash", command="cd /tmp; export V=kept; seq 3000").data["output_ref"]
    finish(box, ended := start(box, "exit 3"))
    lost = start(box, "echo so far; sleep 300")
    box.ok("process", action="poll", id=lost, wait_for_pattern="so far")
    server.stop()
    server.start()
    result = finish(box, lost)
    assert (result.data["process"]["state"], result.data["process"]["exit_code"]) == ("lost", None)
    assert result.output.startswith("so far\n")
    assert finish(box, ended).data["process"]["exit_code"] == 3
    assert box.ok("output", ref=ref, limit=1).output.startswith("     1\t1\n")
    history = box.ok("history", action="view").data["commands"]
    assert [each["state"] for each in history] == ["exited", "exited", "lost"]
    assert box.sh("echo $PWD $V") == "/tmp kept\n"
