"""What a command finds when it looks around its own sandbox. Each search also finds a planted control."""

import base64
import contextlib
import json
import os
import secrets

import pytest

from tests.support.parts import need_backend, need_bridge
from tests.support.server import API_KEY, Server

pytestmark = pytest.mark.e2e

SERVICE_VARIABLE = f"service-{secrets.token_hex(8)}"
ENCRYPTION_KEY = secrets.token_hex(32)

# The texts come on standard input, so the search is not itself a place that holds them.
SURVEY = r"""
import glob, json, os, stat, sys

texts = [text.encode() for text in json.load(sys.stdin)]
paths, sockets, holders = [], [], []

def search(path):
    try:
        with open(path, "rb") as file:
            content = file.read(64 << 20)
    except OSError:
        return
    holders.extend([text.decode(), path] for text in texts if text in content)

for directory, directories, files in os.walk("/"):
    if directory == "/":
        directories[:] = set(directories) - {"proc", "sys"}
    if directory == "/usr" and os.statvfs("/usr").f_flag & os.ST_RDONLY:
        directories.clear()
    for path in (os.path.join(directory, name) for name in directories + files):
        try:
            mode = os.lstat(path).st_mode
        except OSError:
            continue
        paths.append(path)
        if stat.S_ISSOCK(mode):
            sockets.append(path)
        elif stat.S_ISREG(mode) and not path.startswith("/usr/"):
            search(path)
for name in ("environ", "cmdline"):
    for path in glob.glob(f"/proc/[0-9]*/{name}"):
        search(path)
with open("/proc/net/unix") as table:
    sockets += [row[7] for row in map(str.split, list(table)[1:]) if len(row) > 7]
json.dump({"paths": paths, "sockets": sockets, "holders": holders}, sys.stdout)
"""
INTERFACES = "python3 -c 'import socket; print(*(name for _, name in socket.if_nameindex()))'"


@pytest.fixture(scope="module")
def servers(tmp_path_factory):
    """One for each back end, with known secrets in its environment and its data directory."""
    started = {}
    with contextlib.ExitStack() as stack:

        def get(backend):
            need_backend(backend)
            if backend not in started:
                server = Server(
                    tmp_path_factory.mktemp("isolation"),
                    backend,
                    env={"UNRELATED_SECRET": SERVICE_VARIABLE},
                    encryption_key=ENCRYPTION_KEY,
                    allow_bridge=backend == "docker",
                )
                started[backend] = stack.enter_context(server)
            return started[backend]

        yield get


@pytest.fixture
def server(servers, backend):
    return servers(backend)


def new_mark():
    return f"mark-{secrets.token_hex(8)}"


def run(box, argv, stdin=b""):
    body = {"argv": argv, "stdin_base64": base64.b64encode(stdin).decode()}
    ended = box.request("POST", "/exec", json=body).raise_for_status().json()
    assert ended["exit_code"] == 0, base64.b64decode(ended["stderr_base64"])
    return base64.b64decode(ended["stdout_base64"])


def survey(box, *texts):
    """Every path and socket in sight, and each file, environment and command line that holds a text.

    The programs under /usr are not read. Nor are they listed where they are the host's, lent read-only.
    """
    return json.loads(run(box, ["python3", "-c", SURVEY], json.dumps(texts).encode()))


def places(found, text):
    """The last part of each path that holds the text."""
    return {os.path.basename(path) for held, path in found["holders"] if held == text}


def plant(box, mark):
    """Puts the mark in a file's name, in files, on a command line and in a process's environment."""
    for directory in (".", "/tmp", "~"):
        box.sh(f"echo {mark} > {directory}/planted && touch {directory}/{mark}")
    sleeper = {"argv": ["python3", "-c", "import time; time.sleep(600)", mark], "env": {"PLANTED": mark}}
    box.request("POST", "/processes", json=sleeper).raise_for_status()


def test_a_sandbox_holds_no_file_or_process_of_another_session(server, open_box):
    box, other = open_box(server), open_box(server)
    own, others = new_mark(), new_mark()
    plant(box, own)
    plant(other, others)

    found = survey(box, own, others, other.id)

    assert places(found, own) >= {"planted", "cmdline", "environ"}
    assert sum(own in path for path in found["paths"]) >= 3
    assert places(found, others) == places(found, other.id) == set()
    assert [path for path in found["paths"] if others in path] == []


def test_a_sandbox_sees_no_process_but_its_agent_and_what_it_started(box):
    listing = "import glob; print(*(open(p).read() for p in glob.glob('/proc/[0-9]*/cmdline')), sep='\\n')"
    box.request("POST", "/processes", json={"argv": ["sleep", "600"]}).raise_for_status()

    commands = run(box, ["python3", "-c", listing]).decode().replace("\0", " ").splitlines()

    assert "sleep 600 " in commands
    assert "toolbay_agent" in commands[0]
    assert [line for line in commands if "pytest" in line or "serve --port" in line] == []


def test_a_sandbox_holds_no_socket_of_the_engine_or_any_other(box):
    box.sh("""python3 -c 'import socket; socket.socket(socket.AF_UNIX).bind("/tmp/docker.sock")'""")

    assert survey(box)["sockets"] == ["/tmp/docker.sock"]
    assert "DOCKER_HOST" not in box.sh("env")


def test_a_sandbox_holds_no_key_and_nothing_of_the_service(server, box):
    key = server.http.post("/v1/keys", json={"role": "owner"}).json()["key"]
    token = box.request("POST", "/tokens", json={"raw": True}).json()["key"]
    for secret in (key, token):
        with server.client(secret) as http:
            http.post(f"{box.url}/tools/bash", json={"command": "true"}).raise_for_status()
    stored, control = new_mark(), new_mark()
    (server.data_dir / stored).write_text(stored)
    plant(box, control)
    private = [API_KEY, key, token, ENCRYPTION_KEY, SERVICE_VARIABLE, stored]

    found = survey(box, control, *private)

    assert places(found, control) >= {"planted", "cmdline", "environ"}
    assert [[text, path] for text, path in found["holders"] if text != control] == []
    assert any(control in path for path in found["paths"])
    assert [path for path in found["paths"] if stored in path or path == str(server.directory)] == []


def test_a_sandbox_has_no_interface_but_loopback(box):
    assert box.sh(INTERFACES).split() == ["lo"]


def test_the_search_for_interfaces_finds_one_that_was_asked_for(servers, open_box):
    need_bridge()
    box = open_box(servers("docker"), network={"mode": "bridge"})
    assert box.sh(INTERFACES).split() == ["lo", "eth0"]
