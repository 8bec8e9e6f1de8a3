"""No temporary file outlives the agent that made it."""

import io
import json
import os
import socket
import subprocess
import sys
import tarfile

import pytest

from tests.support.box import Box
from tests.support.checkpoints import save
from tests.support.parts import eventually
from tests.support.server import API_KEY
from toolbay_agent.files import temp_files

MIB = 1024 * 1024

DYING_AGENT = """
import errno, json, os, sys
from toolbay_agent import dispatch
from toolbay_agent.call import Call
from toolbay_agent.files import temp_files
from toolbay_agent.layout import Kit
from toolbay_agent.policy import ToolPolicy
from toolbay_agent.session import Session
from toolbay_agent.session_setup import Setup

root, request, renames = sys.argv[1], json.loads(sys.argv[2]), iter(range(int(sys.argv[3])))
session = Session(kit=Kit(bash=[], ripgrep=[]), state_dir=f"{root}/../state", image_env={})
session.setup = Setup(workspace=root, policy=ToolPolicy(roots=[root]))
temp_files.recover(session.record("staged"))
rename = os.rename

def dying_rename(old, new, **options):
    if request["operation"] == "files.move" and ".toolbay-" not in old:
        raise OSError(errno.EXDEV, "another file system")
    if next(renames, None) is None:
        os._exit(9)
    rename(old, new, **options)

os.rename = dying_rename
dispatch.answer(request, Call(bytes(16), session, lambda data: None))
"""
SWAP = "".join(
    f"diff --git a/{old} b/{new}\nsimilarity index 100%\nrename from {old}\nrename to {new}\n"
    for old, new in (("a", "d/b"), ("d/b", "a"))
)


def kill_and_recover(desk, monkeypatch, operation, arguments, renames=0):
    """Runs the call in an agent that dies before one of its renames, then starts the next agent."""
    request = json.dumps({"operation": operation, "arguments": arguments})
    command = [sys.executable, "-c", DYING_AGENT, desk.root, request, str(renames)]
    assert subprocess.run(command).returncode == 9
    assert list(desk.root.rglob(".toolbay-*"))
    monkeypatch.setattr(temp_files, "_record", None)
    temp_files.recover(desk.session.record("staged"))


@pytest.mark.parametrize(
    ("operation", "arguments", "renames"),
    [
        ("write", {"path": "d/f", "content": "new"}, 0),
        ("patch", {"patch": "--- a/a\n+++ b/a\n@@ -1 +1 @@\n-a\n+new\n"}, 0),
        ("patch", {"patch": SWAP}, 2),
        ("files.move", {"source": "d", "destination": "moved"}, 0),
        ("checkpoints.restore", {"id": "cp_1"}, 0),
    ],
)
def test_a_killed_call_leaves_the_files_as_they_were(desk, monkeypatch, operation, arguments, renames):
    desk.put("d/b", b"older\n")
    save(desk)
    desk.put("a", b"a\n")
    desk.put("d/b", b"b\n")
    if operation == "checkpoints.restore":
        os.unlink(desk.root / "a")
    tree = desk.tree()
    kill_and_recover(desk, monkeypatch, operation, arguments, renames)
    assert desk.tree() == tree


def test_a_file_on_its_way_to_a_new_name_is_kept_even_if_its_old_one_is_taken(desk, monkeypatch):
    desk.put("a", b"a\n")
    desk.put("d/b", b"b\n")
    kill_and_recover(desk, monkeypatch, "patch", {"patch": SWAP}, 3)
    assert sorted(each[0] for each in desk.tree().values() if each) == [b"a\n", b"b\n"]
    assert not list(desk.root.rglob(".toolbay-*"))


def test_a_fork_or_a_stop_during_uploads_leaves_no_temporary_file(box, server):
    member = tarfile.TarInfo("d/member")
    member.size = 2 * MIB

    def start(connection, route, body):
        head = f"PUT {box.url}/{route} HTTP/1.1\r\nHost: x\r\nAuthorization: Bearer {API_KEY}\r\n"
        connection.sendall(f"{head}Content-Length: {4 * MIB}\r\n\r\n".encode() + body + bytes(MIB))

    address = ("127.0.0.1", server.port)
    with socket.create_connection(address) as file, socket.create_connection(address) as archive:
        start(file, "files?path=f", b"")
        start(archive, "archive", member.tobuf())
        eventually(lambda: box.sh("find . -type f | wc -l").strip() == "2")
        with tarfile.open(fileobj=io.BytesIO(box.request("GET", "/archive").content)) as download:
            assert download.getnames() == ["d"]
        fork = Box(box.http, box.request("POST", "/fork").raise_for_status().json())
        try:
            assert fork.sh("find . -type f | wc -l").strip() == "0"
        finally:
            fork.delete()
        box.request("POST", "/stop").raise_for_status()
    assert box.sh("find . -type f | wc -l").startswith("0\n")
