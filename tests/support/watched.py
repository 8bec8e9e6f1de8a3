"""A workspace that is scanned with watches, beside a second session that scans all of it each time."""

import contextlib
import os
import subprocess
import sys
from dataclasses import replace
from unittest import mock

from tests.support.desk import Desk
from toolbay_agent.checkpoints.extras import Extras
from toolbay_agent.checkpoints.manager import CheckpointManager
from toolbay_agent.session import Session

_HOLDER = """
import ctypes, mmap, os, sys
libc = ctypes.CDLL(None)
libc.mmap.restype = ctypes.c_void_p
fd = os.open(sys.argv[1], os.O_RDWR)
size = ctypes.c_size_t(1)
address = ctypes.c_void_p(libc.mmap(None, size, 3, mmap.MAP_SHARED, fd, ctypes.c_long(0)))
for line in sys.stdin:
    exec(line)
    print(flush=True)
"""


class Holder:
    """A process that has a file open and mapped."""

    def __init__(self, path):
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        self.process = subprocess.Popen([sys.executable, "-S", "-c", _HOLDER, path], text=True, **pipes)
        self.do("")

    def do(self, code):
        print(code, file=self.process.stdin, flush=True)
        assert self.process.stdout.readline() == "\n"

    def write(self, byte):
        """Write through the mapping. The first such write moves the times of the file."""
        self.do(f"ctypes.memset(address, {ord(byte)}, 1)")

    def end(self):
        if self.process.returncode is None:
            self.process.communicate()


class Watched:
    def __init__(self, directory, shared_file):
        self.desk = Desk(directory)
        self.root, self.session = self.desk.root, self.desk.session
        self.session.kit = self.session.kit._replace(shared_file=str(shared_file))
        state = str(self.desk.directory / "plain")
        self._plain = Session(kit=self.session.kit, state_dir=state, image_env=self.session.image_env)
        self._plain.setup = self.session.setup
        self.session.setup = replace(self.session.setup, auto_checkpoints=True)
        self.manager = self.session.part(CheckpointManager)

    def sh(self, command):
        env = {"PATH": os.environ["PATH"], "HOME": str(self.desk.directory), "GIT_CONFIG_NOSYSTEM": "1"}
        subprocess.run(["bash", "-ec", command], cwd=self.root, env=env, check=True)

    def scan(self):
        """Scan, require that a full scan finds the same, and return how many entries were looked at."""
        with mock.patch("os.lstat", wraps=os.lstat) as lstat:
            found = _found(self.session)
        assert found == _found(self._plain)
        self.tree = found[0]
        return sum(call.kwargs.get("dir_fd") is not None for call in lstat.call_args_list)

    def rest(self):
        """Scan until all that can be watched is, and return how many entries a scan still looks at."""
        return [self.scan() for _ in range(4)][-1]

    def close(self):
        self.manager._tracker.close()


def inotify_use():
    """How many watches each inotify instance of this process has."""
    counts = []
    for fd in os.listdir("/proc/self/fd"):
        with contextlib.suppress(FileNotFoundError):
            if "inotify" in os.readlink(f"/proc/self/fd/{fd}"):
                with open(f"/proc/self/fdinfo/{fd}") as file:
                    counts.append(file.read().count("inotify wd:"))
    return counts


def _found(session):
    with session.part(CheckpointManager).using(lambda: None) as manager:
        scan = manager.look(lambda: None)
        extras = Extras.load(manager.store, scan.extras)
    # A mark's `uid` says which agent took it.
    extras.marks = {path: mark._replace(uid=0) for path, mark in extras.marks.items()}
    return scan.tree, scan.files, scan.skipped, extras
