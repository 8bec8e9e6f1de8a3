"""Starting one process. It rests on a function whose arguments differ between versions of Python."""

import errno
import os
import signal

import pytest

from toolbay_agent.processes.spawn import start_process

PATH = {"PATH": "/nowhere:/usr/bin:/bin"}


def run(argv, cwd="/", env=PATH, pass_fds=()):
    """The PID and the output of a program."""
    reader, writer = os.pipe()
    with open(reader) as output:
        with open(os.devnull) as null, open(writer, "w"):
            streams = null.fileno(), writer, writer
            pid = start_process(argv, cwd=str(cwd), env=env, streams=streams, pass_fds=pass_fds, user=None)
        text = output.read()
    os.waitpid(pid, 0)
    return pid, text


def test_a_program_leads_a_session_in_its_directory_with_its_variables(tmp_path):
    script = 'cut -d" " -f6 /proc/$$/stat; pwd; echo "$V" >&2'
    pid, text = run(["sh", "-c", script], tmp_path, PATH | {"V": "é=1"})
    assert text == f"{pid}\n{tmp_path}\né=1\n"


def test_a_program_gets_only_the_descriptors_that_are_passed():
    with open(os.devnull) as passed, open(os.devnull) as other:
        os.set_inheritable(other.fileno(), True)
        script = f"for fd in {passed.fileno()} {other.fileno()}; do [ -e /proc/$$/fd/$fd ] && echo $fd; done"
        assert run(["sh", "-c", script], pass_fds=[passed.fileno()])[1] == f"{passed.fileno()}\n"


def test_a_program_does_not_ignore_the_signals_that_python_does():
    ignored = int(run(["grep", "SigIgn", "/proc/self/status"])[1].split()[1], 16)
    assert not ignored & (1 << signal.SIGPIPE - 1 | 1 << signal.SIGXFSZ - 1)


@pytest.mark.parametrize(
    ("program", "cwd", "number", "name"),
    [
        ("no-such-program", "/", errno.ENOENT, "no-such-program"),
        ("/etc/passwd", "/", errno.EACCES, "/etc/passwd"),
        ("true", "/etc/passwd", errno.ENOTDIR, "/etc/passwd"),
    ],
)
def test_a_failure_names_its_cause(program, cwd, number, name):
    with pytest.raises(OSError, match=name) as raised:
        run([program], cwd)
    assert raised.value.errno == number


@pytest.mark.parametrize("env", [{"A=B": "1"}, {"A": "1\0B=2"}])
def test_a_variable_that_would_be_read_as_another_is_refused(env):
    with pytest.raises(ValueError, match=r"'='|null"):
        run(["/bin/true"], env=env)
