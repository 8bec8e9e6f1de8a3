"""What was made since a restored backup is kept, and what provably holds no work is removed."""

import contextlib
import json
import os
import signal
import sqlite3
import subprocess

from tests.support.box import Box
from tests.support.parts import eventually
from tests.support.server import API_KEY, TOOLBAY
from tests.support.tenants import refusal

QUICK = {"lifetimes": {"sweep_interval_s": 0.2}, "database_url": None}


def copy_database(source, target):
    with (
        contextlib.closing(sqlite3.connect(source)) as old,
        contextlib.closing(sqlite3.connect(target)) as new,
    ):
        old.backup(new)


def back_up(server):
    copy_database(server.data_dir / "toolbay.db", server.directory / "backup.db")


def restore(server):
    server.stop(signal.SIGKILL)
    copy_database(server.directory / "backup.db", server.data_dir / "toolbay.db")
    server.start()


def orphans(server):
    return {it["id"]: it for it in server.http.get("/v1/orphans").raise_for_status().json()["items"]}


def sandbox_of(server, box):
    return server.sql(f"SELECT sandbox FROM sessions WHERE id = '{box.id}'")[0][0]


def adopt(server, orphan_id, tenant="default"):
    return server.http.post(f"/v1/orphans/{orphan_id}/adopt", json={"tenant": tenant})


def wait_for_sweeps(server):
    for _ in range(3):
        server.sql(
            "INSERT INTO claims (scope, key, fingerprint, created_at) VALUES ('', '', '', '2000-01-01')"
        )
        eventually(lambda: not server.sql("SELECT 1 FROM claims WHERE scope = ''"))


def toolbay(server, *arguments):
    env = os.environ | {"TOOLBAY_URL": server.url, "TOOLBAY_API_KEY": API_KEY}
    return subprocess.run([*TOOLBAY, *arguments], env=env, capture_output=True, text=True, check=True).stdout


def test_sessions_made_since_a_backup_are_kept_until_adopted_or_deleted(own_server, backend):
    server = own_server(backend, pool_size=1, **QUICK)
    eventually(lambda: server.pooled() == 1, patience_s=120)
    back_up(server)
    warm, cold = server.session(), server.session(workspace="/srv/app")
    unwanted = server.session(workspace="/srv/app")
    ids = [sandbox_of(server, box) for box in (warm, cold, unwanted)]
    for box in (warm, cold):
        box.sh(f"echo {box.id} > work")
        box.ok("bash", command="sleep 300", background=True)
    eventually(lambda: server.pooled() == 1, patience_s=120)
    wait_for_sweeps(server)

    server.settings["pool_size"] = 0
    restore(server)
    wait_for_sweeps(server)

    found = orphans(server)
    assert found.keys() == set(ids)
    assert (found[ids[1]]["session_id"], found[ids[1]]["workspace"]) == (cold.id, "/srv/app")
    if backend == "docker":
        eventually(lambda: [it["State"] for it in server.containers()] == ["exited"] * 3)
    assert refusal(adopt(server, ids[0], "nobody")) == (404, "tenant_not_found")
    for orphan_id, before in zip(ids, (warm, cold), strict=False):
        box = Box(server.http, adopt(server, orphan_id).json()["session"])
        assert (box.session["state"], box.session["image"]) == ("stopped", before.session["image"])
        assert box.sh("cat work").startswith(f"{before.id}\n")
        assert box.request("GET", "/events/verify").json()["valid"]
        assert refusal(adopt(server, orphan_id)) == (404, "orphan_not_found")
        assert refusal(server.http.delete(f"/v1/orphans/{orphan_id}")) == (404, "orphan_not_found")
    assert server.http.delete(f"/v1/orphans/{ids[2]}").status_code == 204
    assert orphans(server) == {}


def test_snapshots_made_since_a_backup_are_kept_too(own_server, backend):
    server = own_server(backend, **QUICK)
    box = server.session(workspace="/srv/app")
    back_up(server)
    box.put("work", b"saved")
    wanted, unwanted = (box.request("POST", "/snapshots").json() for _ in range(2))

    restore(server)
    wait_for_sweeps(server)

    assert {it["kind"] for it in orphans(server).values()} == {"snapshot"}
    adopted = adopt(server, wanted["id"]).json()["snapshot"]
    assert [adopted[name] for name in ("id", "image", "workspace")] == [
        wanted["id"],
        wanted["image"],
        "/srv/app",
    ]
    assert server.session(snapshot=wanted["id"]).get("work") == b"saved"
    assert server.http.delete(f"/v1/orphans/{unwanted['id']}").status_code == 204
    assert orphans(server) == {}


def test_a_backup_from_the_middle_of_a_creation_loses_nothing_and_the_command_line_adopts_it(own_server):
    server = own_server("local", **QUICK)
    boxes = [server.session() for _ in range(2)]
    wanted, unwanted = (sandbox_of(server, box) for box in boxes)
    boxes[0].put("work", b"kept")
    server.stop()
    server.sql("UPDATE sessions SET state = 'creating'")
    server.start()
    wait_for_sweeps(server)

    findings = json.loads(toolbay(server, "doctor", "--json", "--data-dir", server.data_dir))
    (finding,) = (each for each in findings if each["check"] == "orphans")
    assert (finding["status"], wanted in finding["detail"]) == ("warn", True)
    assert unwanted in toolbay(server, "orphans", "list")
    assert (
        Box(server.http, {"id": toolbay(server, "orphans", "adopt", wanted).strip()}).get("work") == b"kept"
    )
    toolbay(server, "orphans", "delete", unwanted)
    assert [path.name for path in (server.data_dir / "local/sandboxes").iterdir()] == [wanted]


def test_what_a_crash_left_of_a_deletion_is_removed_even_with_no_journal_retention(own_server):
    server = own_server("local", journal={"retention_s": 0}, **QUICK)
    snapshot = server.session().request("POST", "/snapshots").json()
    server.stop()
    server.sql("UPDATE sessions SET state = 'deleted'")
    server.sql("DELETE FROM snapshots")
    server.sql(f"INSERT INTO deleted_snapshots VALUES ('{snapshot['id'].removeprefix('snap_')}')")
    server.start()

    eventually(lambda: not list(server.data_dir.glob("local/s*s/*")))
    eventually(lambda: not server.sql("SELECT id FROM sessions UNION SELECT key FROM deleted_snapshots"))
