"""Checkpoints as the tests drive them, over HTTP and on a Desk."""

import os
import subprocess
import time

from tests.support.parts import need_program

SETTLE_S = 0.06
"""After this long a file's stamp is trusted, and the file is not read again."""

COMMIT = "git -c user.name=Test -c user.email=test@example.com commit -qm work"
REPOSITORY = (
    "printf '%s\\n' .env '*.log' build/ node_modules/ __pycache__/ >.gitignore; echo old >main.py; "
    f"echo KEY=1 >.env; git init -q; git add -A; {COMMIT}"
)
MANY_MODULES = (
    "mkdir -p node_modules/deep/er; touch node_modules/deep/{1..1001}; echo 1 >node_modules/deep/er/index.js"
)
"""Too many for a scan to look at all of them."""


def take(box, **body):
    response = box.request("POST", "/checkpoints", json=body)
    assert response.status_code == 201, response.text
    return response.json()


def restore(box, checkpoint):
    response = box.request("POST", f"/checkpoints/{checkpoint}/restore")
    assert response.status_code == 200, response.text
    return response.json()["changes"]


def listing(box, **params):
    return box.request("GET", "/checkpoints", params=params).raise_for_status().json()


def lists(changes):
    return changes and (changes["added"], changes["changed"], changes["removed"])


def left(result):
    """What an `undo` did not restore."""
    return {each["path"]: (each["status"], each["reason"]) for each in result.data["not_restored"]}


def save(desk, **arguments):
    return desk.ok("checkpoints.take", **arguments).data["id"]


def settle():
    time.sleep(SETTLE_S)


def git(directory, *arguments, stdin=None):
    """Real git, with no configuration but the repository's and that of the directory above it."""
    env = {"PATH": os.environ["PATH"], "HOME": str(directory.parent), "GIT_CONFIG_NOSYSTEM": "1"}
    command = [need_program("git"), "-c", "user.name=Test", "-c", "user.email=test@example.com", *arguments]
    done = subprocess.run(command, cwd=directory, env=env, input=stdin, capture_output=True)
    assert done.returncode == 0, done.stderr
    return done.stdout
