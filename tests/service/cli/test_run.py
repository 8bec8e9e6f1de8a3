import signal

import pytest

from tests.support.parts import eventually

BYTES = bytes(range(256)) * 8000


def test_run_copies_streams_exits_as_its_command_and_leaves_nothing(spawn, bay, tmp_path):
    (tmp_path / "job.sh").write_text('cat; echo "$WHO $1" >&2; exit 7')
    process = spawn(
        "run", "--copy", tmp_path, "-e", "WHO=me", "--set", "labels.test=run", "sh", "job.sh", "--help"
    )
    assert process.communicate(BYTES) == (BYTES, b"me --help\n")
    assert process.returncode == 7
    assert bay.list_sessions(label=["test=run"]) == []


def test_a_terminated_run_deletes_its_session(spawn, bay):
    process = spawn("run", "--set", "labels.test=term", "--", "sh", "-c", "echo up; sleep 600")
    assert process.stdout.readline() == b"up\n"
    (running,) = bay.list_sessions(label=["test=term"])
    assert running.expires_at is not None, "a killed run must not leave it for ever"
    process.terminate()
    assert process.wait() == 128 + signal.SIGTERM
    assert bay.list_sessions(label=["test=term"]) == []


@pytest.mark.parametrize("at_start", [signal.SIG_DFL, signal.SIG_IGN], ids=["foreground", "background"])
def test_the_first_ctrl_c_is_the_commands_and_the_second_ends_it(spawn, session, at_start):
    command = ["bash", "-c", "trap 'echo caught' INT; echo up; while :; do sleep 1; done"]
    process = spawn(
        "exec", session.id, "--", *command, preexec_fn=lambda: signal.signal(signal.SIGINT, at_start)
    )
    assert process.stdout.readline() == b"up\n"
    process.send_signal(signal.SIGINT)
    assert process.stdout.readline() == b"caught\n"
    process.send_signal(signal.SIGINT)
    assert process.wait() == 130
    assert [each.state for each in session.list_processes()] == ["killed"]


def test_options_before_the_program_are_ours_and_those_after_it_are_its_own(spawn, session):
    process = spawn(
        "exec",
        "-eA=1",
        session.id,
        "--cwd",
        "/tmp",
        "sh",
        "-c",
        'echo $A $PWD "$@"',
        "sh",
        "-e",
        "--",
        "--cwd",
    )
    assert process.communicate() == (b"1 /tmp -e -- --cwd\n", b"")


def test_a_timeout_says_so(spawn, session):
    process = spawn("exec", "--timeout-s", "0.1", session.id, "sleep", "600")
    assert b"ran out of time" in process.communicate()[1]
    assert process.returncode == 124


def test_a_reader_that_leaves_ends_the_command_quietly(spawn, session):
    process = spawn("exec", session.id, "--", "sh", "-c", "while echo y; do sleep 0.01; done")
    process.stdout.readline()
    process.stdout.close()
    assert (process.wait(), process.stderr.read()) == (128 + signal.SIGPIPE, b"")
    eventually(lambda: session.list_processes()[0].state == "killed")


def test_cp_moves_a_directory_both_ways_and_names_what_it_left(spawn, session, tmp_path):
    (tmp_path / "in" / ".git").mkdir(parents=True)
    (tmp_path / "in" / "a:b").write_bytes(BYTES)
    (tmp_path / "in" / "out").symlink_to("/absent")
    assert spawn("cp", tmp_path / "in", f"{session.id}:d", "--exclude", ".git").communicate() == (b"", b"")
    assert spawn("cp", "-r", f"{session.id}:d", tmp_path / "back").communicate()[1].endswith(b": out\n")
    assert [(path.name, path.read_bytes()) for path in (tmp_path / "back").iterdir()] == [("a:b", BYTES)]


def test_logs_follow_until_the_session_is_deleted(spawn, session):
    session.bash("true")
    process = spawn("logs", "-f", "-n", 1, session.id)
    assert b"bash ok" in process.stdout.readline()
    session.bash("echo hello")
    assert any(b'bash  command="echo hello"' in line for line in process.stdout)
    session.destroy()
    rest = process.stdout.readlines()
    assert b"session.deleted" in rest[-1]
    assert process.wait() == 0
