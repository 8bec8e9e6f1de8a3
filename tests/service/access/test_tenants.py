import secrets
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.images import derived_image
from tests.support.tenants import accounts_on, refusal


def create(http, **body):
    return http.post("/v1/sessions", json=body)


def race(request, times):
    with ThreadPoolExecutor(times) as pool:
        return Counter(response.status_code for response in pool.map(lambda _: request(), range(times)))


def test_an_update_changes_only_what_it_names_and_hides_credentials(accounts):
    operator = accounts.server.http
    login = {"username": "me", "password": secrets.token_hex()}
    name, _ = accounts.tenant(quota={"sessions": 3}, registries={"Registry.example.com": login})
    changed = operator.patch(f"/v1/tenants/{name}", json={"quota": {"memory_mb": 512, "pids": None}})
    quota = changed.json()["quota"]
    assert (quota["sessions"], quota["memory_mb"], quota["pids"]) == (3, 512, None)
    assert changed.json()["registries"] == ["registry.example.com"]
    stored = accounts.server.stored_bytes()
    assert login["password"].encode() not in stored + changed.content
    assert refusal(operator.post("/v1/tenants", json={"name": name})) == (409, "tenant_exists")


def test_a_new_tenant_of_an_old_name_inherits_nothing(accounts):
    server, operator = accounts.server, accounts.server.http
    name, owner = accounts.tenant()
    box = server.session(owner)
    assert refusal(operator.delete(f"/v1/tenants/{name}")) == (409, "tenant_in_use")
    box.delete()
    assert operator.delete(f"/v1/tenants/{name}").status_code == 204
    operator.post("/v1/tenants", json={"name": name}).raise_for_status()
    assert owner.get("/v1/sessions").status_code == 401
    assert accounts.key(name, "owner").get(f"{box.url}/events").status_code == 404


def test_the_local_back_end_serves_one_tenant(local_server):
    assert refusal(local_server.http.post("/v1/tenants", json={"name": "acme"})) == (422, "unsupported")


@pytest.mark.parametrize("quota", [{"sessions": 2}, {"memory_mb": 256}, {"cpus": 1}, {"disk_mb": 200}])
def test_a_race_for_a_quota_has_only_as_many_winners_as_fit(accounts, quota):
    _, owner = accounts.tenant(quota=quota)
    limits = {"memory_mb": 128, "cpus": 0.5, "disk_mb": 100}
    assert race(lambda: create(owner, limits=limits), 8) == {201: 2, 429: 6}
    used = owner.get("/v1/usage").json()["used"]
    held = {"sessions": 2, "running_sessions": 2, "memory_mb": 256, "cpus": 1, "disk_mb": 200}
    assert used == held | {"snapshots": 0}


def test_a_stopped_session_frees_its_memory_and_needs_it_back_to_wake(accounts):
    _, owner = accounts.tenant(quota={"memory_mb": 256})
    first = accounts.server.session(owner)
    assert first.session["limits"]["memory_mb"] == 256
    first.request("POST", "/stop").raise_for_status()
    second = accounts.server.session(owner)
    waking = first.request("POST", "/tools/ls")
    assert (*refusal(waking), "Retry-After" in waking.headers) == (429, "quota_exceeded", True)
    second.delete()
    first.ok("ls")


def test_a_new_tenant_gets_no_root_no_other_image_and_no_more_than_its_quota(accounts):
    _, owner = accounts.tenant()
    for body in (
        {"user": "root"},
        {"user": "0:1000"},
        {"image": "127.0.0.1:9/x"},
        {"limits": {"pids": 9999}},
    ):
        assert refusal(create(owner, **body)) == (403, "not_allowed"), body


def test_root_is_known_by_its_number_whatever_its_name(accounts):
    image = derived_image(["USER root", "RUN echo toor:x:0:0::/root:/bin/sh >> /etc/passwd", "USER toor"])
    _, owner = accounts.tenant(quota={"images": [image]})
    assert refusal(create(owner, image=image)) == (403, "not_allowed")
    assert create(owner, image=image, user="1000").status_code == 201


def test_an_image_over_the_size_cap_is_refused(accounts):
    image = derived_image(["ENV CAPPED=1"])
    _, owner = accounts.tenant(quota={"images": ["*"], "image_size_mb": 1})
    response = create(owner, image=image)
    assert (*refusal(response), "1 MiB" in response.json()["detail"]) == (403, "not_allowed", True)


def test_one_tenants_flood_is_refused_while_another_is_served(accounts):
    _, flooder = accounts.tenant(quota={"requests_per_s": 0.1})
    _, neighbour = accounts.tenant()
    assert race(lambda: flooder.get("/v1/sessions"), 20)[429] >= 15
    limited = flooder.get("/v1/sessions")
    assert refusal(limited) == (429, "rate_limited")
    assert int(limited.headers["Retry-After"]) >= 1
    assert race(lambda: neighbour.get("/v1/sessions"), 20) == {200: 20}
    # The owner can still revoke the key that floods.
    assert flooder.delete(f"/v1/keys/{flooder.key['id']}").status_code == 204


def test_open_requests_are_limited(accounts):
    _, owner = accounts.tenant(quota={"open_requests": 1})
    box = accounts.server.session(owner)
    with owner.stream("GET", f"{box.url}/files/watch"):
        assert refusal(box.request("GET")) == (429, "rate_limited")


def test_a_full_host_answers_503(own_server):
    server = own_server("local", capacity={"sessions": 1})
    box = server.session()
    full = create(server.http)
    assert (*refusal(full), "Retry-After" in full.headers) == (503, "at_capacity", True)
    assert server.http.get("/v1/usage").json()["host"]["used"]["running_sessions"] == 1
    box.delete()
    assert create(server.http).status_code == 201


def test_metrics_count_requests_calls_and_sessions(own_server):
    server = own_server("local")
    box = server.session()
    box.call("read", path="missing")
    lines = server.http.get("/metrics").text.splitlines()
    assert 'toolbay_calls_total{outcome="not_found",tenant="default",tool="read"} 1.0' in lines
    assert 'toolbay_requests_total{operation="create_session",status="201"} 1.0' in lines
    assert 'toolbay_call_seconds_bucket{le="600.0",tool="read"} 1.0' in lines
    assert 'toolbay_request_seconds_count{operation="read"} 1.0' in lines
    assert 'toolbay_sessions{state="running",tenant="default"} 1.0' in lines
    with accounts_on(server) as accounts:
        assert accounts.key("default", "owner").get("/metrics").status_code == 403
