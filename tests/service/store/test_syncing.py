"""What says that a key or a session exists is on the disk before its answer goes out."""

from tests.support.parts import need_program
from tests.support.server import TOOLBAY


def test_keys_and_sessions_are_synced_and_calls_are_not(own_server, tmp_path):
    need_program("strace")
    trace = tmp_path / "trace"
    tracing = ["strace", "-Df", "--seccomp-bpf", "-y", "-e", "trace=fsync,fdatasync", "-o", trace]
    server = own_server("docker", command=[*tracing, *TOOLBAY], database_url=None)

    def syncing(method, url, **body):
        before = trace.read_text().count("toolbay.db-wal")
        response = server.http.request(method, url, json=body or None).raise_for_status()
        return trace.read_text().count("toolbay.db-wal") > before, response.content and response.json()

    made_key, key = syncing("POST", "/v1/keys", role="viewer")
    made_session, session = syncing("POST", "/v1/sessions")
    url = f"/v1/sessions/{session['id']}"
    assert (made_key, made_session) == (True, True)
    assert not all(syncing("POST", f"{url}/tools/write", path="f", content="x")[0] for _ in range(3))
    assert syncing("DELETE", f"/v1/keys/{key['id']}")[0]
    assert syncing("PATCH", url, max_lifetime_s=600)[0]
    assert syncing("PATCH", "/v1/tenants/default", quota={"sessions": 5})[0]
    assert syncing("DELETE", url)[0]
