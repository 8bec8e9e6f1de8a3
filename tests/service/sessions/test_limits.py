"""A session that runs into a limit is told why and goes on working, and so does its neighbour."""

import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.commands import finish, start, until
from tests.support.images import derived_image
from tests.support.parts import eventually

SMALL = {"memory_mb": 128, "pids": 40, "disk_mb": 16}
MEMORY_HOG = "python3 -c 'b\"x\" * 2**28'"
THREAD_HOG = """python3 -c '
import threading, time
for _ in range(100): threading.Thread(target=time.sleep, args=[9], daemon=True).start()'"""
HOLD_EVERY_PID = """exec python3 -c '
import os, time
for _ in range(3000):
    try:
        if not os.fork():
            time.sleep(60)
            break
    except OSError:
        time.sleep(0.02)'"""
# The file is removed, so that the watchdog has no cause to stop the sandbox.
DISK_HOG = "trap 'rm big' EXIT; head -c 20M /dev/zero >big"


@pytest.fixture
def small_box(open_box, docker_server):
    return open_box(docker_server, limits=SMALL)


@pytest.fixture
def busy_neighbour(open_box, docker_server):
    """Another session, whose every call during the test must succeed with no restart."""
    box, done = open_box(docker_server), threading.Event()

    def work():
        results = [box.call("bash", command="echo fine")]
        while not done.wait(0.1):
            results.append(box.call("bash", command="echo fine"))
        return results

    with ThreadPoolExecutor(1) as pool:
        results = pool.submit(work)
        yield
        done.set()
    assert {result.output for result in results.result()} == {"fine\n"}


@pytest.mark.parametrize(
    ("command", "code", "flag", "words"),
    [
        (MEMORY_HOG, "out_of_memory", "out_of_memory", "limit of 128 MiB"),
        (THREAD_HOG, "too_many_processes", "too_many_processes", "limit of 40 processes"),
        (DISK_HOG, "no_space", "disk_full", "may hold 16 MiB"),
    ],
    ids=["memory", "processes", "disk"],
)
def test_a_limit_is_named_however_the_command_was_started(
    small_box, busy_neighbour, command, code, flag, words
):
    result = small_box.call("bash", command=command)
    assert result.code == code
    assert words in result.output
    polled = finish(small_box, start(small_box, command))
    assert polled.data["process"][flag]
    assert words in polled.output
    assert small_box.request("POST", "/exec", json={"command": command}).json()[flag]
    assert small_box.sh("echo next | cat") == "next\n"


def test_a_program_that_ignores_the_file_size_signal_is_told_of_the_limit_too(small_box):
    result = small_box.call("bash", command='python3 -c \'open("big", "w").truncate(17 << 20)\'')
    assert "may hold 16 MiB" in result.output


def test_a_failure_that_only_mentions_space_is_not_blamed_on_the_disk(small_box):
    result = small_box.call("bash", command="echo x >/dev/full")
    assert "No space left" in result.output
    assert result.code == "command_failed"
    assert "Disk full" not in result.output


def test_an_upload_past_the_disk_limit_fails_and_leaves_the_old_file(small_box):
    small_box.put("file", b"old")
    response = small_box.request("PUT", "/files", params={"path": "file"}, content=bytes(17 << 20))
    assert response.json()["code"] == "no_space"
    assert "may hold 16 MiB" in response.json()["detail"]
    assert small_box.sh("ls -A; cat file") == "file\nold"


def test_files_can_be_read_and_the_culprit_killed_while_every_pid_is_held(small_box, busy_neighbour):
    small_box.put("note", b"still here\n")
    hog = start(small_box, HOLD_EVERY_PID)
    eventually(lambda: small_box.call("bash", command=":").code == "too_many_processes")
    assert "still here" in small_box.ok("read", path="note").output
    assert "limit of 40" in small_box.ok("process", action="kill", id=hog).output
    assert small_box.sh("echo next | cat") == "next\n"


@pytest.mark.parametrize("killer", ["kill -9 -1", "pkill -9 python", "pkill -9 -f python3"])
@pytest.mark.parametrize("user", ["agent", "root"])
def test_the_agent_outlives_a_command_that_kills_broadly(
    open_box, docker_server, busy_neighbour, killer, user
):
    box = open_box(docker_server, limits=SMALL, user=user)
    server = start(box, "echo kept >note; exec python3 -m http.server --bind 127.0.0.1 8000")
    box.ok("process", action="poll", id=server, wait_for_port=8000)
    box.call("bash", command=killer)
    assert "killed by SIGKILL" in finish(box, server).output
    assert box.sh("cat note") == "kept\n"


@pytest.mark.parametrize("limit", ["--nofile=3", "--as=1000000", "--fsize=1", "--data=1000"])
def test_an_agent_whose_limits_were_cut_for_good_is_replaced(small_box, limit):
    small_box.put("note", b"kept\n")
    result = small_box.call("bash", command=f"prlimit --pid 1 {limit}")
    assert "restarted" in result.output
    assert small_box.sh("cp note copy; cat copy") == "kept\n"


def test_an_agent_takes_back_limits_that_it_may_raise(small_box):
    before = small_box.sh("ulimit -Sn -Sf")
    small_box.sh("prlimit --pid 1 --nofile=64: --fsize=1:")
    assert small_box.sh("ulimit -Sn -Sf") == before


def test_a_call_gets_back_a_limit_that_a_daemon_has_cut(small_box):
    daemon = f"{until('go')}; prlimit --pid 1 --fsize=1:; touch cut; sleep 60"
    small_box.sh(f"({daemon}) >/dev/null 2>&1 &")
    small_box.put("go", b"")
    eventually(lambda: small_box.call("read", path="cut").ok)
    small_box.ok("write", path="note", content="more than one byte")


def test_an_agent_is_replaced_though_the_process_that_crippled_it_runs_on(small_box):
    cripple = "import resource, time; resource.prlimit(1, resource.RLIMIT_FSIZE, (1, 1)); time.sleep(60)"
    job = start(small_box, f"{until('go')}; exec python3 -c '{cripple}'")
    small_box.put("go", b"")
    eventually(lambda: "was lost" in small_box.call("process", action="poll", id=job).output)
    small_box.ok("write", path="note", content="more than one byte")


def test_thread_counts_follow_the_cpu_limit_unless_the_image_or_the_session_sets_them(
    open_box, docker_server
):
    image = derived_image(["ENV GOMAXPROCS=7"])
    box = open_box(docker_server, image=image, limits={"cpus": 0.5}, env={"MKL_NUM_THREADS": "5"})
    assert box.sh("echo $OMP_NUM_THREADS $GOMAXPROCS $MKL_NUM_THREADS") == "1 7 5\n"
