import os
import subprocess
import sys

import pytest
from typer.testing import CliRunner

from tests.support.server import API_KEY
from toolbay.cli.main import app
from toolbay.client import Toolbay


@pytest.fixture(autouse=True)
def environment(monkeypatch, local_server, tmp_path):
    for name in list(os.environ):
        if name.startswith("TOOLBAY_"):
            monkeypatch.delenv(name)
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path / "share"))
    monkeypatch.setenv("TOOLBAY_URL", local_server.url)
    monkeypatch.setenv("TOOLBAY_API_KEY", API_KEY)


@pytest.fixture
def bay(environment):
    with Toolbay() as bay:
        yield bay


@pytest.fixture
def session(bay):
    with bay.session() as session:
        yield session


@pytest.fixture
def cli(monkeypatch):
    """Runs a command in this process. For those that need no real streams or signals."""
    monkeypatch.setattr("toolbay.cli.main._exit_on_signals", lambda: None)

    def run(*arguments, code=0, **options):
        result = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False, **options)
        assert result.exit_code == code, result.output
        return result

    return run


@pytest.fixture
def spawn():
    """Starts a command in a process of its own."""
    started = []

    def start(*arguments, **options):
        streams = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        command = [sys.executable, "-m", "toolbay", *map(str, arguments)]
        started.append(subprocess.Popen(command, **streams | options))
        return started[-1]

    yield start
    for process in started:
        with process:
            process.kill()
