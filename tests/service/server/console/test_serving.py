"""What the server gives the console, seen with no browser."""

import json
import re

import httpx
import pytest

from tests.support.tenants import accounts_on, journal, refusal


@pytest.fixture
def anyone(local_server):
    with httpx.Client(base_url=local_server.url, timeout=60, trust_env=False) as http:
        yield http


@pytest.mark.parametrize("path", ["/console", "/console/", "/docs", "/docs/"])
def test_a_page_and_all_that_it_names_come_from_the_server_with_no_key(anyone, path):
    page = anyone.get(path).raise_for_status()
    policy = page.headers["content-security-policy"]
    assert "default-src 'none'" in policy
    assert "frame-ancestors 'none'" in policy
    assert "unsafe" not in policy
    named = re.findall(r'(?:src|href)="([^"]+)"', page.text)
    assert len(named) > 3
    for name in named:
        assert re.match("/[a-z]", name)
        assert anyone.get(name).raise_for_status().headers["x-content-type-options"] == "nosniff"


def test_a_file_that_the_browser_has_is_not_sent_again(anyone):
    first = anyone.get("/console/main.js")
    assert first.headers["content-type"].startswith("text/javascript")
    again = anyone.get("/console/main.js", headers={"If-None-Match": first.headers["etag"]})
    assert (again.status_code, again.content) == (304, b"")
    assert (
        anyone.get("/console/frame.js", headers={"If-None-Match": first.headers["etag"]}).status_code == 200
    )


@pytest.mark.parametrize(
    "path",
    [
        "/console/missing.js",
        "/console/core",
        "/console/%2e%2e/routes.py",
        "/console/%2e%2e/v1/sessions",
        "/console/%00",
        "/docs/redoc.standalone.js",
    ],
)
def test_nothing_else_is_served_under_the_pages(anyone, path):
    assert refusal(anyone.get(path)) == (404, "route_not_found")


def test_a_key_or_a_token_learns_what_it_is(local_server, quick_box, anyone):
    first = local_server.http.get("/v1/me").json()
    assert (first["tenant"], first["role"], first["operator"]) == ("default", "owner", True)
    with accounts_on(local_server) as accounts:
        viewer = accounts.key("default", "viewer", name="on-call", extra_rights=["approve"])
        described = {name: value for name, value in viewer.key.items() if name != "key"}
        assert viewer.get("/v1/me").json() == described | {"operator": False}
        token = accounts.token(quick_box).http.get("/v1/me").json()
        assert (token["session_id"], token["operator"]) == (quick_box.id, False)
    assert refusal(anyone.get("/v1/me")) == (401, "unauthorized")


def test_a_journal_can_be_read_from_near_its_end(quick_box):
    for _ in range(3):
        quick_box.ok("ls")
    every = [event["seq"] for event in journal(quick_box)]

    def page(**params):
        return [event["seq"] for event in quick_box.request("GET", "/events", params=params).json()["items"]]

    def first_streamed(**headers):
        headers |= {"Accept": "text/event-stream"}
        with quick_box.http.stream("GET", f"{quick_box.url}/events?tail=2", headers=headers) as response:
            return next(json.loads(line[5:]) for line in response.iter_lines() if line[:5] == "data:")["seq"]

    assert page(tail=2) == every[-2:]
    assert page(tail=0) == []
    assert page(tail=1000) == every
    assert page(tail=2, cursor=1) == every[1:]
    assert first_streamed() == every[-2]
    assert first_streamed(**{"Last-Event-ID": "1"}) == 2


def test_resources_can_be_read_without_measuring_the_files(quick_box):
    def disk_bytes(**params):
        return quick_box.request("GET", "/resources", params=params).json()["disk_bytes"] or 0

    quick_box.put("large", bytes(2**20))
    assert disk_bytes(measure_disk=False) < 2**20 <= disk_bytes()
