"""Journals are held to a quota, and a full disk leaves a way out."""

import contextlib
import os
import subprocess
from pathlib import Path

import pytest

from tests.support.images import busybox_image
from tests.support.parts import eventually, missing, need_backend, need_program
from tests.support.server import TOOLBAY, Server
from tests.support.tenants import accounts_on, refusal

pytestmark = pytest.mark.e2e

MIB = 2**20
WIDE = {"policy": {"max_output_bytes": 2 * MIB}, "limits": {"disk_mb": 16}}
UNSHARE = ["unshare", "--map-root-user", "--mount"]


def with_a_large_file(box):
    box.put("large", (b"x" * 1100 + b"\n") * 1800)
    return box


def read_until_refused(box, **options):
    """How many reads of 2 MB went through, and the refusal."""
    for count in range(80):
        headers = {"Idempotency-Key": str(count)} if options.get("keyed") else {}
        response = box.request("POST", "/tools/read", json={"path": "large"}, headers=headers)
        if not response.is_success:
            return count, response
    pytest.fail("no read was refused")


def test_a_tenants_journals_take_no_more_than_its_disk_and_it_can_free_them(docker_server):
    with accounts_on(docker_server) as accounts:
        name, owner = accounts.tenant(quota={"disk_mb": 32})
        _, neighbour = accounts.tenant(quota={"disk_mb": 32})
        box = with_a_large_file(docker_server.session(owner, **WIDE))
        count, refused = read_until_refused(box)
        assert (refusal(refused), count) == ((429, "quota_exceeded"), 17)
        assert "DELETE /v1/sessions/{session_id}/events" in refused.json()["detail"]
        assert owner.get("/v1/usage").json()["journal_bytes"] >> 20 == 32
        assert docker_server.session(neighbour, **WIDE).ok("ls")

        assert len(box.get("large")) == 1101 * 1800
        assert refusal(box.request("DELETE", "/events")) == (409, "protected")
        box.delete()
        assert refusal(owner.post("/v1/sessions", json=WIDE)) == (429, "quota_exceeded")
        (listed,) = owner.get("/v1/journals").json()["items"]
        assert (listed["session_id"], listed["size_bytes"] >> 20, bool(listed["deleted_at"])) == (
            box.id,
            32,
            True,
        )

        assert accounts.key(name, "agent").delete(f"{box.url}/events").status_code == 403
        assert neighbour.delete(f"{box.url}/events").status_code == 404
        assert box.request("DELETE", "/events").status_code == 204
        assert docker_server.sql(f"SELECT count(*) FROM events WHERE session_id = '{box.id}'")[0][0] == 0
        assert (box.request("GET", "/events").status_code, owner.get("/v1/journals").json()["items"]) == (
            404,
            [],
        )
        assert docker_server.session(owner, **WIDE).ok("ls")


def test_the_quota_counts_results_kept_for_keys_and_outlasts_a_restart(own_server):
    server = own_server("local")
    server.http.patch("/v1/tenants/default", json={"quota": {"journal_mb": 20}}).raise_for_status()
    box = with_a_large_file(server.session(policy=WIDE["policy"]))
    assert read_until_refused(box, keyed=True)[0] == 6
    server.stop()
    server.start()
    assert read_until_refused(box)[0] == 0
    server.http.patch("/v1/tenants/default", json={"quota": {"journal_mb": 100}}).raise_for_status()
    assert box.ok("ls")


@pytest.fixture
def cramped(tmp_path):
    """A server whose data directory is a disk of 48 MiB, and that directory as it sees it."""
    need_backend("docker")
    if subprocess.run([need_program("unshare"), *UNSHARE[1:], "true"]).returncode:
        missing("user namespaces are needed to mount a small disk")
    (tmp_path / "data").mkdir()
    mounting = [*UNSHARE, "sh", "-c", 'mount -t tmpfs -o size=48m none data && exec "$@"', "-"]
    with Server(tmp_path, "docker", command=[*mounting, *TOOLBAY], database_url=None) as server:
        yield server, Path(f"/proc/{server.process.pid}/root{server.data_dir}")


def readiness(server):
    return refusal(server.http.get("/readyz"))


def test_journals_that_fill_the_disk_can_be_deleted(cramped):
    server, _ = cramped
    for _ in range(2):
        box = with_a_large_file(server.session(image=busybox_image(), **WIDE))
        assert refusal(read_until_refused(box)[1]) == readiness(server) == (503, "store_unavailable")
        assert refusal(server.http.post("/v1/sessions")) == (503, "store_unavailable")
        assert len(box.get("large")) == 1101 * 1800
        assert box.request("GET", "/events/verify").json()["valid"]
        assert box.request("DELETE").status_code == box.request("DELETE", "/events").status_code == 204
        assert readiness(server)[0] == 200


def test_a_disk_that_something_else_fills_is_not_ready_and_still_gives_up_its_files(cramped):
    server, data_dir = cramped
    kept, deleted = (with_a_large_file(server.session(image=busybox_image())) for _ in range(2))
    with contextlib.suppress(OSError), open(data_dir / "filler", "wb", buffering=0) as filler:
        for _ in range(48 * 16):
            filler.write(os.urandom(MIB // 16))
    assert deleted.request("DELETE").status_code == 204
    assert readiness(server) == (503, "store_unavailable")
    assert "is full" in kept.request("POST", "/tools/bash", json={"command": ":"}).json()["detail"]
    assert kept.request("GET", "/archive", params={"path": "."}).status_code == 200
    assert kept.ok("delete", path="large")
    (data_dir / "filler").unlink()
    eventually(lambda: readiness(server)[0] == 200)
    assert kept.sh("echo back") == "back\n"
