"""What it takes to call any route with success: a valid request, and real things for its path to name."""

import functools
import itertools
import json
import secrets
from concurrent.futures import ThreadPoolExecutor

from websockets.sync.client import connect

from tests.support.images import busybox_image
from tests.support.parts import engine, eventually

SERIAL = itertools.count()
REQUESTS = {
    "batch": lambda: {"json": {"calls": [{"tool": "ls"}]}},
    "call_tool": lambda: {"json": {"name": "ls"}},
    "cancel_call": lambda: {"json": {"idempotency_key": "none"}},
    "mcp": lambda: {"json": {"jsonrpc": "2.0", "id": 1, "method": "tools/list"}},
    "read": lambda: {"json": {"path": "a"}},
    "output": lambda: {"json": {"ref": "out_1"}},
    "recall": lambda: {"json": {"query": "a"}},
    "glob": lambda: {"json": {"pattern": "*"}},
    "grep": lambda: {"json": {"pattern": "a"}},
    "write": lambda: {"json": {"path": "a", "content": "a"}},
    "edit": lambda: {"json": {"path": "a", "old_string": "a", "new_string": "b"}},
    "patch": lambda: {"json": {"patch": "nothing"}},
    "delete": lambda: {"json": {"path": "a"}},
    "history": lambda: {"json": {"action": "view"}},
    "undo": lambda: {"json": {"checkpoint": "none"}},
    "diff": lambda: {"json": {}},
    "worktree": lambda: {"json": {"action": "list"}},
    "bash": lambda: {"json": {"command": "true"}},
    "process": lambda: {"json": {"action": "list"}},
    "upload_file": lambda: {"params": {"path": "a"}, "content": b"a"},
    "download_file": lambda: {"params": {"path": "/etc/passwd"}},
    "remove_file": lambda: {"params": {"path": "spare"}},
    "stat_file": lambda: {"params": {"path": "."}},
    "resolve_path": lambda: {"params": {"path": "."}},
    "make_directory": lambda: {"json": {"path": f"directory{next(SERIAL)}"}},
    "move_file": lambda: {"json": {"source": "spare", "destination": f"moved{next(SERIAL)}"}},
    "upload_archive": lambda: {"content": bytes(10240)},
    "exec_command": lambda: {"json": {"argv": ["true"]}},
    "start_process": lambda: {"json": {"argv": ["true"]}},
    "adopt_orphan": lambda: {"json": {"tenant": "default"}},
    "create_preview": lambda: {"json": {"port": 3000}},
    "create_key": lambda: {"json": {"role": "viewer"}},
    "create_credential": lambda: {"json": _credential()},
    "create_tenant": lambda: {"json": {"name": f"tenant{next(SERIAL)}"}},
}
"""What a valid request holds, for each route that takes more than its path."""

CUSTOM_TOOLS = {
    "do_nothing_at_all": {
        "description": "Does nothing.",
        "executor": "shell",
        "command": "true",
        "risk": "read",
        "tenants": ["default", "home"],
        "input_schema": {"additionalProperties": True},
    }
}
"""The server's setting that gives `tool_name` something to name."""

_HELD_COMMAND = "true held"
_POLICY = {"rules": [{"tools": ["bash"], "command": _HELD_COMMAND, "decision": "ask"}]}


class Props:
    """A session of the tenant whose owner's client is `http`, and things in and around it."""

    def __init__(self, server, http):
        self.server = server
        self.box = server.session(http, policy=_POLICY)
        self._held_calls = ThreadPoolExecutor(8)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.box.delete()
        self._held_calls.shutdown()

    def make(self, parameters):
        """A value for each parameter of a path, good for one call that succeeds."""
        box = self.box
        box.put("spare", b"")
        makers = {
            "session_id": lambda: box.id,
            "process_id": lambda: _post(box.http, f"{box.url}/processes", argv=["cat"])["id"],
            "snapshot_id": lambda: _post(box.http, f"{self.small_box.url}/snapshots")["id"],
            "checkpoint_id": lambda: _post(box.http, f"{box.url}/checkpoints")["id"],
            "orphan_id": self._orphan,
            "terminal_id": self._terminal,
            "approval_id": self.pending_approval,
            "preview_id": lambda: _post(box.http, f"{box.url}/ports", port=3000)["id"],
            "key_id": lambda: _post(box.http, "/v1/keys", role="viewer")["id"],
            "credential_name": lambda: _post(box.http, "/v1/credentials", **_credential())["name"],
            "token_id": lambda: _post(box.http, f"{box.url}/tokens")["id"],
            "tool_name": lambda: "do_nothing_at_all",
            "name": lambda: _post(self.server.http, "/v1/tenants", name=f"spare{next(SERIAL)}")["name"],
        }
        return {name: makers[name]() for name in parameters}

    @functools.cached_property
    def small_box(self):
        """A session that is quick to snapshot: some storage drivers walk the whole image for that."""
        if self.server.backend != "docker":
            return self.box
        return self.server.session(self.box.http, image=busybox_image(), user="1000")

    def pending_approval(self):
        def pending():
            return self.box.request("GET", "/approvals", params={"state": "pending"}).json()["items"]

        if not pending():
            # Nobody can decide on a call of their own, so a token makes it.
            token = _post(self.box.http, f"{self.box.url}/tokens")["key"]
            self._held_calls.submit(
                self.box.request,
                "POST",
                "/tools/bash",
                json={"command": _HELD_COMMAND},
                headers={"Authorization": f"Bearer {token}"},
            )
        return eventually(pending)[0]["id"]

    def websocket(self, path, headers):
        return connect(f"ws://127.0.0.1:{self.server.port}{path}", additional_headers=headers, proxy=None)

    def _orphan(self):
        """A sandbox that has run and has no record."""
        sandbox, instance = secrets.token_hex(10), self.server.instance
        if self.server.backend == "docker":
            labels = {"toolbay.instance": instance, "toolbay.sandbox": sandbox}
            name = f"toolbay-{instance}-{sandbox}"
            engine().containers.run(
                busybox_image(), "true", name=name, labels=labels, network_mode="none", detach=True
            )
        else:
            (self.server.data_dir / "local/sandboxes" / sandbox).mkdir()
        return sandbox

    def _terminal(self):
        headers = {"Authorization": self.box.http.headers["authorization"]}
        with self.websocket(f"{self.box.url}/terminal", headers) as socket:
            return json.loads(socket.recv(30))["id"]


def _credential():
    return {"name": f"credential{next(SERIAL)}", "origin": "https://example.com", "secret": "an-access-token"}


def _post(http, url, /, **body):
    return http.post(url, json=body).raise_for_status().json()
