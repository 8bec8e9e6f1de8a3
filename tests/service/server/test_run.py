import json
import os
import pty
import re
import signal
import stat
import subprocess
import sys

import pytest

from tests.support.parts import eventually, need_backend
from tests.support.server import API_KEY, TOOLBAY

pytestmark = pytest.mark.e2e


def log_lines(server):
    return [json.loads(line) for line in server.log().splitlines() if line.startswith("{")]


def test_the_first_start_makes_a_key_and_keeps_it_out_of_a_log(own_server):
    server = own_server("local", api_key=None)
    key_file = server.data_dir / "api_key"
    key = key_file.read_text().strip()
    assert stat.S_IMODE(key_file.stat().st_mode) == 0o600
    server.stop()
    server.start()
    with server.client(key) as http:
        assert http.get("/v1/sessions").status_code == 200
    assert server.http.get("/v1/sessions").status_code == 401
    assert (server.log().count(key), server.log().count(str(key_file))) == (0, 1)


def test_the_first_start_shows_its_key_on_a_terminal(tmp_path):
    need_backend("local")
    screen, terminal = pty.openpty()
    command = [*TOOLBAY, "serve", "--port=0", "--backend=local", f"--data-dir={tmp_path}"]
    with open(screen) as lines, subprocess.Popen(command, stdout=terminal) as server:
        os.close(terminal)
        try:
            shown = next(line for line in lines if line.startswith("API key"))
        finally:
            server.terminate()
    assert shown.split()[-1] == (tmp_path / "api_key").read_text().strip()


def test_commands_get_the_signals_that_the_service_was_started_ignoring(own_server):
    server = own_server("local", command=["bash", "-c", "trap '' INT QUIT HUP; exec \"$@\"", "-", *TOOLBAY])
    assert int(server.session().sh("grep SigIgn /proc/self/status").split()[1], 16) & 0b111 == 0


def test_auto_falls_back_to_local_where_no_engine_answers_and_says_so(own_server, tmp_path):
    server = own_server(
        "local", env={"TOOLBAY_BACKEND": "auto", "DOCKER_HOST": f"unix://{tmp_path}/none.sock"}
    )
    assert server.http.get("/readyz").json()["backend"] == "local"
    assert re.search("Back end: local .*one tenant", server.log())


def test_probes_need_no_key(server):
    with server.client("wrong") as http:
        assert http.get("/healthz").json() == {"status": "ok"}
        assert {"instance", "backend", "version"} <= http.get("/readyz").json().keys()
        assert http.get("/openapi.json").status_code == http.get("/docs").status_code == 200


def test_a_request_is_logged_as_json_under_its_id(local_server):
    made = local_server.http.get("/v1/sessions/none")
    given = local_server.http.get("/v1/sessions", headers={"X-Request-Id": "trace-42"})
    assert given.headers["X-Request-Id"] == "trace-42"
    assert made.json()["request_id"] == made.headers["X-Request-Id"]
    line = eventually(lambda: [x for x in log_lines(local_server) if x.get("request_id") == "trace-42"])[0]
    assert (line["method"], line["path"], line["status"]) == ("GET", "/v1/sessions", 200)
    assert API_KEY not in local_server.log()


def test_a_port_in_use_is_one_clear_line(local_server, tmp_path):
    command = [
        sys.executable,
        "-m",
        "toolbay",
        "serve",
        "--port",
        str(local_server.port),
        "--data-dir",
        tmp_path,
    ]
    ended = subprocess.run(command, capture_output=True, text=True)
    assert ended.returncode == 1
    assert re.fullmatch(
        r"toolbay: Can't listen on 127.0.0.1 port \d+: Address already in use.\n", ended.stderr
    )


def test_a_session_and_its_files_outlive_the_service(own_server, backend):
    server = own_server(backend)
    box = server.session(labels={"task": "a"}, env={"GREETING": "hello"})
    box.sh("mkdir sub; cd sub; echo kept > file")
    server.stop(signal.SIGKILL)
    server.start()
    session = box.request("GET").json()
    assert (session["labels"], session["cwd"]) == ({"task": "a"}, "/workspace/sub")
    assert box.sh("cat file; echo $GREETING").startswith("kept\nhello\n")
