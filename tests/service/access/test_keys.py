import contextlib
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest
from websockets.exceptions import ConnectionClosed
from websockets.sync.client import connect

from tests.support.box import Box
from tests.support.parts import eventually
from tests.support.tenants import accounts_on, refusal


def drain(response):
    with contextlib.suppress(httpx.RemoteProtocolError):
        for _ in response.iter_lines():
            pass


def test_a_key_is_shown_once_stored_hashed_and_works_after_a_restart(own_server):
    server = own_server("local")
    with accounts_on(server) as accounts:
        kept, revoked = accounts.key("default", "viewer", name="ci"), accounts.key("default", "viewer")
        server.http.delete(f"/v1/keys/{revoked.key['id']}").raise_for_status()
        server.stop()
        stored = server.stored_bytes()
        assert kept.key["id"].encode() in stored
        assert kept.key["key"].encode() not in stored
        server.start()
        assert (kept.get("/v1/sessions").status_code, revoked.get("/v1/sessions").status_code) == (200, 401)
        listed = server.http.get("/v1/keys")
        assert "ci" in [key["name"] for key in listed.json()["items"]]
        assert kept.key["key"] not in listed.text + server.log()


def test_a_key_that_expires_loses_its_open_stream(local_accounts, quick_box):
    box = Box(local_accounts.key("default", "viewer", expires_in_s=3), quick_box.session)
    with box.http.stream("GET", f"{box.url}/events", headers={"Accept": "text/event-stream"}) as stream:
        assert stream.status_code == 200
        drain(stream)
    assert refusal(box.request("GET")) == (401, "unauthorized")


def test_revoking_a_key_ends_its_streams_its_calls_and_its_tokens(local_accounts, local_server, quick_box):
    box = Box(local_accounts.key("default", "owner"), quick_box.session)
    token = local_accounts.token(box)
    terminal = f"ws://127.0.0.1:{local_server.port}{box.url}/terminal"
    with (
        box.http.stream("GET", f"{box.url}/files/watch") as stream,
        connect(terminal, additional_headers={"Authorization": box.http.headers["Authorization"]}) as socket,
        ThreadPoolExecutor() as pool,
    ):
        call = pool.submit(token.request, "POST", "/tools/bash", json={"command": "echo $$ > pid; sleep 300"})
        eventually(lambda: quick_box.call("read", path="pid").ok)
        local_server.http.delete(f"/v1/keys/{box.http.key['id']}").raise_for_status()
        drain(stream)
        with pytest.raises(ConnectionClosed):  # noqa: PT012
            while True:
                socket.recv(30)
        assert refusal(call.result()) == (401, "unauthorized")
    eventually(lambda: not quick_box.call("bash", command="kill -0 $(cat pid)").ok)


def test_a_key_cannot_make_a_stronger_one(local_accounts):
    manager = local_accounts.key("default", "admin", extra_rights=["manage"])
    assert manager.post("/v1/keys", json={"role": "viewer"}).status_code == 201
    for body in ({"role": "agent"}, {"role": "viewer", "extra_rights": ["raw"]}):
        assert refusal(manager.post("/v1/keys", json=body)) == (403, "forbidden")


def test_the_first_key_cannot_be_revoked(local_server):
    assert refusal(local_server.http.delete("/v1/keys/key_first")) == (409, "protected")


def test_an_owner_manages_only_its_own_tenants_keys(accounts):
    name, owner = accounts.tenant()
    assert owner.post("/v1/keys", json={"role": "agent"}).json()["tenant"] == name
    assert {key["tenant"] for key in owner.get("/v1/keys").json()["items"]} == {name}
    assert owner.post("/v1/keys", json={"tenant": "default", "role": "viewer"}).status_code == 404


def test_a_token_is_held_to_its_tools_and_its_makers_rights(local_accounts, quick_box):
    token = local_accounts.token(quick_box, tools=["ls", "write"])
    token.ok("write", path="f", content="x")
    assert refusal(token.request("POST", "/tools/bash", json={"command": "true"})) == (403, "forbidden")
    results = token.request("POST", "/batch", json={"calls": [{"tool": "read", "arguments": {"path": "f"}}]})
    assert results.json()["results"][0]["error"]["code"] == "forbidden"

    viewer = Box(local_accounts.key("default", "viewer", expires_in_s=600), quick_box.session)
    weak = local_accounts.token(viewer, expires_in_s=6000)
    assert (weak.http.key["rights"], weak.http.key["expires_at"]) == (["read"], viewer.http.key["expires_at"])
    assert viewer.request("POST", "/tokens", json={"raw": True}).status_code == 403


def test_a_token_ends_when_it_is_revoked_or_its_session_deleted(local_accounts, quick_box):
    first, second = local_accounts.token(quick_box), local_accounts.token(quick_box)
    assert quick_box.request("DELETE", f"/tokens/{first.http.key['id']}").status_code == 204
    assert (first.request("GET").status_code, second.request("GET").status_code) == (401, 200)
    quick_box.delete()
    assert second.request("GET").status_code == 401


def test_a_viewer_lists_live_tokens_and_revokes_those_that_it_made(local_accounts, quick_box, open_box):
    viewer = Box(local_accounts.key("default", "viewer"), quick_box.session)
    own, other = local_accounts.token(viewer), local_accounts.token(quick_box, name="model")
    brief = local_accounts.token(quick_box, expires_in_s=1)
    local_accounts.token(open_box(local_accounts.server))
    eventually(lambda: brief.request("GET").status_code == 401)

    first = viewer.request("GET", "/tokens", params={"limit": 1}).json()
    second = viewer.request("GET", "/tokens", params={"cursor": first["next_cursor"]}).json()
    made = [{name: value for name, value in it.http.key.items() if name != "key"} for it in (own, other)]
    assert (first["items"] + second["items"], second["next_cursor"]) == (made, None)

    assert refusal(viewer.request("DELETE", f"/tokens/{other.http.key['id']}")) == (403, "forbidden")
    assert viewer.request("DELETE", f"/tokens/{own.http.key['id']}").status_code == 204
    assert (own.request("GET").status_code, other.request("GET").status_code) == (401, 200)
    assert viewer.request("GET", "/tokens").json()["items"] == made[1:]


def test_a_call_with_an_idempotency_key_ends_with_its_key(local_accounts, quick_box):
    token = local_accounts.token(quick_box)
    body, headers = {"command": "echo $$ > pid; sleep 300"}, {"Idempotency-Key": "k"}
    with pytest.raises(httpx.ReadTimeout):
        token.request("POST", "/tools/bash", json=body, headers=headers, timeout=1)
    eventually(lambda: quick_box.call("bash", command="kill -0 $(cat pid)").ok)
    quick_box.request("DELETE", f"/tokens/{token.http.key['id']}").raise_for_status()
    eventually(lambda: not quick_box.call("bash", command="kill -0 $(cat pid)").ok)


def test_a_key_cannot_make_one_that_outlasts_it(local_accounts):
    brief = local_accounts.key("default", "owner", expires_in_s=600)
    assert brief.post("/v1/keys", json={"role": "owner"}).json()["expires_at"] == brief.key["expires_at"]
