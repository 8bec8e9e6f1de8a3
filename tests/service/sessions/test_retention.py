"""A stopped session is kept unless someone set a retention, and then it says when it goes."""

from datetime import UTC, datetime, timedelta

from tests.support.box import Box
from tests.support.parts import eventually
from tests.support.tenants import journal, refusal


def seconds_left(session):
    """From its last activity to its deletion."""
    delete_at, active_at = (datetime.fromisoformat(session[name]) for name in ("delete_at", "active_at"))
    return (delete_at - active_at).total_seconds()


def test_a_stopped_session_is_kept_by_default(own_server):
    server = own_server("local")
    kept, control = server.session(), server.session(stopped_retention_s=3)
    kept.put("f", b"work")
    stopped = kept.request("POST", "/stop").json()
    assert (stopped["delete_at"], stopped["stopped_retention_s"]) == (None, None)
    control.request("POST", "/stop")

    server.stop()
    server.sql("UPDATE sessions SET changed_at = '2001-01-01 00:00:00', active_at = '2001-01-01 00:00:00'")
    server.start()

    eventually(lambda: control.request("GET").status_code == 404)
    assert kept.get("f") == b"work"


def test_a_deadline_that_passed_long_before_the_start_is_put_off(own_server):
    """That is how a restored backup shows a session that was renewed or used since."""
    server = own_server("local", lifetimes={"max_lifetime_s": 10**6})
    leased, retained, too_old = boxes = [server.session(stopped_retention_s=1000) for _ in range(3)]
    for box in boxes:
        box.put("f", b"work")
    retained.request("POST", "/stop")

    server.stop()
    long_ago = "'2001-01-01 00:00:00'"
    for box, columns in (
        (leased, ["expires_at"]),
        (retained, ["changed_at", "active_at"]),
        (too_old, ["created_at", "expires_at"]),
    ):
        changes = ", ".join(f"{column} = {long_ago}" for column in columns)
        server.sql(f"UPDATE sessions SET {changes} WHERE id = '{box.id}'")
    server.start()

    eventually(lambda: too_old.request("GET").status_code == 404)
    eventually(lambda: journal(leased, "session.stopped") and journal(retained, "session.updated"))
    assert seconds_left(retained.request("GET").json()) == 1000
    left = datetime.fromisoformat(leased.request("GET").json()["expires_at"]) - datetime.now(UTC)
    assert timedelta(hours=23) < left <= timedelta(days=1)
    assert leased.get("f") == retained.get("f") == b"work"


def test_delete_at_is_the_earlier_of_the_retention_and_the_lifetime(local_server, open_box):
    box = open_box(local_server, idle_timeout_s=100, stopped_retention_s=1000)
    assert seconds_left(box.session) == 1100
    box.request("POST", "/stop")
    assert seconds_left(box.request("PATCH", json={"stopped_retention_s": 2000}).json()) == 2000
    sooner = box.request("PATCH", json={"max_lifetime_s": 500}).json()
    assert sooner["delete_at"] == sooner["expires_at"]

    for body, retention_s in (({}, 2000), ({"stopped_retention_s": 50}, 50)):
        fork = Box(box.http, box.request("POST", "/fork", json=body).json())
        fork.delete()
        assert fork.session["stopped_retention_s"] == retention_s

    due = box.request("PATCH", json={"stopped_retention_s": 1}).json()["delete_at"]
    (deleted,) = eventually(lambda: journal(box, "session.deleted"))
    assert datetime.fromisoformat(deleted["time"]) >= datetime.fromisoformat(due)


def test_the_operators_retention_is_the_default_and_the_cap(own_server):
    server = own_server("local", lifetimes={"stopped_retention_s": 600})
    box, more = server.session(), {"stopped_retention_s": 601}
    assert box.session["stopped_retention_s"] == 600
    assert box.request("POST", "/stop").json()["delete_at"] is not None
    for answer in (
        server.http.post("/v1/sessions", json=more),
        box.request("PATCH", json=more),
        box.request("POST", "/fork", json=more),
    ):
        assert refusal(answer) == (403, "not_allowed")
        assert "at most 600" in answer.json()["detail"]


def test_a_full_quota_names_the_oldest_stopped_sessions(docker_server, accounts):
    tenant, owner = accounts.tenant(quota={"sessions": 3})
    running, later, earlier = (docker_server.session(owner) for _ in range(3))
    earlier.request("POST", "/stop")
    later.request("POST", "/stop")
    answers = [owner.post("/v1/sessions")]
    quota = {"sessions": None, "disk_mb": 3 * 10240}
    docker_server.http.patch(f"/v1/tenants/{tenant}", json={"quota": quota}).raise_for_status()
    answers += [owner.post("/v1/sessions"), running.request("POST", "/snapshots")]

    for answer in answers:
        assert refusal(answer) == (429, "quota_exceeded")
        detail = answer.json()["detail"]
        assert detail.index(earlier.id) < detail.index(later.id) < detail.index("toolbay sessions delete")
        assert running.id not in detail
