import contextlib
import sqlite3
from concurrent.futures import ThreadPoolExecutor, wait

from tests.support.parts import eventually
from tests.support.tenants import journal, refusal

UNAVAILABLE = (503, "store_unavailable")


@contextlib.contextmanager
def failing_store(server):
    server.sql("ALTER TABLE events RENAME TO away")
    yield
    server.sql("ALTER TABLE away RENAME TO events")


def test_nothing_runs_off_the_record_and_nothing_that_ran_is_lost(own_server):
    server = own_server("local")
    box, woken, deleted = server.session(budget={"calls": 1}), server.session(), server.session()
    woken.request("POST", "/stop").raise_for_status()
    idle = server.session()
    command = "echo x >> n; until [ -e go ]; do sleep 0.02; done; echo done"
    workspace = "local/sandboxes/*/workspace/n"

    def call():
        return box.request("POST", "/tools/bash", json={"command": command}, headers={"Idempotency-Key": "k"})

    with ThreadPoolExecutor() as pool:
        running = pool.submit(call)
        (appended,) = eventually(lambda: list(server.data_dir.glob(workspace)))
        with failing_store(server):
            appended.with_name("go").touch()
            assert refusal(running.result()) == refusal(server.http.get("/readyz")) == UNAVAILABLE
            assert refusal(idle.request("POST", "/tools/bash", json={"command": "touch f"})) == UNAVAILABLE
            assert (
                refusal(woken.request("POST", "/start")) == refusal(deleted.request("DELETE")) == UNAVAILABLE
            )

    assert (call().json()["output"].startswith("done\n"), appended.read_text()) == (True, "x\n")
    assert server.http.get("/readyz").is_success
    assert idle.call("read", path="f").code == "not_found"
    eventually(lambda: journal(woken, "session.started") and journal(deleted, "session.deleted"))
    server.stop()
    server.start()
    assert (woken.request("GET").json()["state"], deleted.request("GET").status_code) == ("running", 404)


def test_a_change_to_a_tenant_that_was_not_stored_does_not_hold(own_server):
    server, url = own_server("local"), "/v1/tenants/default"
    before = server.http.get(url).json()
    server.sql("ALTER TABLE tenants RENAME TO away")
    assert refusal(server.http.patch(url, json={"quota": {"sessions": 1}})) == UNAVAILABLE
    assert server.http.get(url).json() == before


def test_a_locked_store_holds_up_calls_but_not_the_server(own_server):
    server = own_server("local", database_url=None)
    box = server.session()
    database = sqlite3.connect(server.data_dir / "toolbay.db", isolation_level=None)
    with contextlib.closing(database), ThreadPoolExecutor() as pool:
        database.execute("BEGIN IMMEDIATE")
        writing = pool.submit(box.call, "write", path="f", content="x")
        eventually(lambda: box.request("GET").json()["used"]["calls"] == 1)
        assert not wait([writing], timeout=0.5).done
        database.execute("COMMIT")
        assert writing.result().ok


def test_the_write_ahead_log_stays_bounded(own_server):
    server = own_server("local", database_url=None)
    box = server.session()
    for _ in range(400):
        box.ok("write", path="f", content="x" * 60_000)
    files = {path.name: path.stat().st_size for path in server.data_dir.glob("toolbay.db*")}
    assert files["toolbay.db-wal"] < 400 * 60_000 * 0.8
