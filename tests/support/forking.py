"""Starts `toolbay` from a process that has imported it already. The imports are most of a server's start."""

import multiprocessing
import os
import subprocess

_CONTEXT = multiprocessing.get_context("forkserver")
_CONTEXT.set_forkserver_preload(["toolbay.cli.main", "toolbay.server.run"])


def _run(arguments, cwd, env, log_path):
    from toolbay.cli.main import app

    os.chdir(cwd)
    os.environ.clear()
    os.environ.update(env)
    with open(log_path, "ab") as log:
        os.dup2(log.fileno(), 1)
        os.dup2(log.fileno(), 2)
    app(arguments, prog_name="toolbay")


class Forked:
    """The part of Popen that the tests use."""

    def __init__(self, arguments, cwd, env, log_path):
        log_path.touch()
        self._process = _CONTEXT.Process(target=_run, args=(arguments, cwd, env, log_path))
        self._process.start()
        self.pid = self._process.pid

    @property
    def returncode(self):
        return self._process.exitcode

    def poll(self):
        return self.returncode

    def wait(self, timeout):
        self._process.join(timeout)
        if self.returncode is None:
            raise subprocess.TimeoutExpired("toolbay", timeout)

    def send_signal(self, number):
        if self.returncode is None:
            os.kill(self.pid, number)

    def kill(self):
        self._process.kill()
