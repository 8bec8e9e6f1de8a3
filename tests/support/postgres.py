"""A real PostgreSQL on loopback, with a new database for each use."""

import atexit
import functools
import glob
import itertools
import os
import shutil
import signal
import socket
import subprocess
import tempfile

import psycopg

from tests.support.parts import eventually, missing, need_e2e

_SERIAL = itertools.count()
_NOBODY = 65534


def _program(name):
    need_e2e()
    # Debian keeps the server's programs off the PATH.
    path = os.pathsep.join(
        [*sorted(glob.glob("/usr/lib/postgresql/*/bin"), reverse=True), os.environ["PATH"]]
    )
    return shutil.which(name, path=path) or missing(f"PostgreSQL's {name} is not installed")


class Postgres:
    def __init__(self, *, is_durable=False):
        self._directory = tempfile.mkdtemp(prefix="toolbay-postgres-")
        # It refuses to run as root.
        self._as = {"user": _NOBODY, "group": _NOBODY, "extra_groups": []} if os.getuid() == 0 else {}
        if self._as:
            os.chown(self._directory, _NOBODY, _NOBODY)
        with socket.create_server(("127.0.0.1", 0)) as probe:
            self.port = probe.getsockname()[1]
        options = ["--auth=trust", "--username=toolbay", "--encoding=UTF8", "--locale=C", "--no-sync"]
        subprocess.run(
            [_program("initdb"), *options, "."],
            cwd=self._directory,
            check=True,
            capture_output=True,
            **self._as,
        )
        settings = ["listen_addresses=127.0.0.1", "unix_socket_directories=", f"fsync={is_durable}"]
        self._process = subprocess.Popen(
            [_program("postgres"), "-D", ".", "-p", str(self.port), *(f"--{each}" for each in settings)],
            cwd=self._directory,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            **self._as,
        )
        eventually(self._answers, patience_s=120)

    def new_database(self):
        """Returns its URL."""
        name = f"test_{next(_SERIAL)}"
        query(self._url("postgres"), f"CREATE DATABASE {name}")
        return self._url(name)

    def close(self):
        self._process.send_signal(signal.SIGQUIT)
        self._process.wait(60)
        shutil.rmtree(self._directory, ignore_errors=True)

    def _url(self, name):
        return f"postgresql://toolbay@127.0.0.1:{self.port}/{name}"

    def _answers(self):
        assert self._process.poll() is None, "PostgreSQL ended"
        try:
            return query(self._url("postgres"), "SELECT 1")
        except psycopg.OperationalError:
            return False


@functools.cache
def postgres():
    """The one that a test process shares."""
    server = Postgres()
    atexit.register(server.close)
    return server


def query(url, sql):
    with psycopg.connect(url, autocommit=True) as connection:
        cursor = connection.execute(sql)
        return cursor.fetchall() if cursor.description else None
