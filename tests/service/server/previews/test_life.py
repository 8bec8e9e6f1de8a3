import signal
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest
from websockets.exceptions import ConnectionClosed

from tests.support.box import Box
from tests.support.parts import eventually
from tests.support.previews import PATIENCE_S, Preview, start_app
from tests.support.tenants import journal, refusal
from toolbay.sessions.previews.manager import MAX_PREVIEWS

WORKS = (502, "preview_not_listening")
"""What a valid preview of a sandbox with no app answers."""


def listed(box):
    return box.request("GET", "/ports").json()["items"]


def test_each_session_and_port_has_a_host_of_its_own(app, quick_box):
    previews = [Preview(app), Preview(app, 3001), Preview(quick_box)]
    names = {httpx.URL(preview.url).host for preview in previews}
    assert len(names) == 3
    assert all(name.endswith(".localhost") and len(name.partition(".")[0]) <= 63 for name in names)
    assert [preview.get().status_code for preview in previews] == [200, 502, 502]
    assert listed(quick_box) == [previews[2].view]


def test_a_changed_name_leads_nowhere(quick_preview):
    host = quick_preview.host
    flipped = [host[:at] + ("a" if host[at] != "a" else "b") + host[at + 1 :] for at in (5, 10, 20, 52)]
    for wrong in (host.replace("3000-", "3001-"), f"0{host}", f"www.{host}", "3000.localhost", *flipped):
        assert refusal(quick_preview.get(headers={"Host": wrong})) == (404, "preview_not_found")
    for same in (host.upper(), host.replace(":", ".:")):
        assert quick_preview.get(headers={"Host": same}).status_code == 200


def test_a_preview_expires(quick_box):
    preview = Preview(quick_box, expires_in_s=0.3)
    eventually(lambda: refusal(preview.get()) == (410, "preview_expired"))
    assert listed(quick_box) == []
    Preview(quick_box)
    assert refusal(preview.get()) == (410, "preview_expired")


def test_revoking_ends_what_is_open_and_spares_other_previews(preview):
    other = Preview(preview.box)
    with preview.websocket() as socket, preview.stream("GET", "/events?name=revoked") as response:
        assert socket.recv(PATIENCE_S) == "welcome"
        preview.revoke()
        with pytest.raises(ConnectionClosed) as closed:
            socket.recv(PATIENCE_S)
        with pytest.raises(httpx.RemoteProtocolError):
            response.read()
    assert (closed.value.rcvd.code, "revoked" in closed.value.rcvd.reason) == (1008, True)
    assert refusal(preview.get()) == (410, "preview_revoked")
    assert refusal(preview.box.request("DELETE", f"/ports/{preview.id}")) == (404, "preview_not_found")
    assert other.get().status_code == 200


def test_another_session_cannot_revoke_it(quick_preview, quick_box):
    assert refusal(quick_box.request("DELETE", f"/ports/{quick_preview.id}")) == (404, "preview_not_found")
    assert quick_preview.get().status_code == 200


def test_a_preview_ends_with_the_key_that_made_it(quick_box, local_accounts, local_server):
    http = local_accounts.key("default", "agent", expires_in_s=600)
    preview = Preview(Box(http, quick_box.session))
    assert preview.view["expires_at"] == http.key["expires_at"]
    assert refusal(preview.get()) == WORKS
    local_server.http.delete(f"/v1/keys/{http.key['id']}").raise_for_status()
    assert refusal(preview.get()) == (410, "preview_revoked")


def test_a_visitor_wakes_nothing_and_the_link_outlasts_a_stop(box):
    preview = Preview(box)
    box.request("POST", "/stop").raise_for_status()
    assert refusal(preview.get()) == (503, "preview_stopped")
    assert box.request("GET").json()["state"] == "stopped"
    start_app(box)
    assert preview.get().status_code == 200
    box.delete()
    assert refusal(preview.get()) == (410, "preview_revoked")


def test_the_operator_can_take_previews_from_a_tenant(accounts, docker_server):
    name, owner = accounts.tenant()
    preview = Preview(box := docker_server.session(owner))
    docker_server.http.patch(f"/v1/tenants/{name}", json={"quota": {"allow_previews": False}})
    assert refusal(preview.get()) == (403, "not_allowed")
    assert refusal(box.request("POST", "/ports", json={"port": 1})) == (403, "not_allowed")


def test_the_journal_and_the_log_have_the_visits_but_not_the_link(quick_box, local_server):
    start_app(quick_box)
    preview = Preview(quick_box)
    preview.request("POST", "/private-path", content=bytes(5000))
    (visited,) = eventually(lambda: journal(quick_box, "preview.visited"))
    assert (visited["data"]["id"], visited["data"]["requests"]) == (preview.id, 1)
    assert visited["data"]["bytes_in"] > 5000 > visited["data"]["bytes_out"] > 0
    preview.revoke()
    assert [it["data"]["port"] for it in journal(quick_box, "preview.created", "preview.revoked")] == [
        3000
    ] * 2
    eventually(lambda: preview.id in local_server.log())
    for secret in (preview.host.partition(".")[0], "private-path"):
        assert secret not in local_server.log() + str(journal(quick_box))


@pytest.mark.parametrize(
    "body",
    [{}, {"port": 0}, {"port": 65536}, {"port": 1, "expires_in_s": 0}, {"port": 1, "expires_in_s": 1e9}],
)
def test_a_bad_request_is_refused(app, body):
    assert refusal(app.request("POST", "/ports", json=body)) == (422, "invalid_request")


def test_the_number_of_previews_holds_under_a_race(quick_box):
    with ThreadPoolExecutor(8) as pool:
        made = pool.map(
            lambda _: quick_box.request("POST", "/ports", json={"port": 1}), range(MAX_PREVIEWS + 8)
        )
    assert sorted(response.status_code for response in made) == [201] * MAX_PREVIEWS + [429] * 8


def test_links_and_revocations_outlast_a_crash_of_the_server(own_server):
    server = own_server(
        "docker", previews={"domain": "*.Preview.Example.com", "scheme": "https", "port": 443}
    )
    start_app(box := server.session())
    kept, revoked = Preview(box), Preview(box)
    assert kept.url.startswith("https://3000-")
    assert kept.url.endswith(".preview.example.com")
    revoked.revoke()
    server.stop(signal.SIGKILL)
    server.start()
    assert kept.get().status_code == 200
    assert refusal(revoked.get()) == (410, "preview_revoked")
    assert listed(box) == [kept.view]


def test_visitors_are_limited_apart_from_calls(own_server):
    server = own_server("local", previews={"requests_per_s": 0.01})
    first, second, elsewhere = Preview(box := server.session()), Preview(box), Preview(server.session())
    assert refusal(first.get()) == WORKS
    assert refusal(refused := second.get()) == (429, "rate_limited")
    assert int(refused.headers["retry-after"]) > 1
    assert refusal(elsewhere.get()) == WORKS
    assert box.sh("echo hi") == "hi\n"
