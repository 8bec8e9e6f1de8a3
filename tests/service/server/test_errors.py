import json

import httpx
import pytest

MIB = 1024 * 1024


def problem(response):
    assert response.headers["content-type"] == "application/problem+json"
    body = response.json()
    assert body["status"] == response.status_code
    return response.status_code, body["code"]


@pytest.mark.parametrize("header", [None, "Bearer wrong", "Bearer", "Basic abc", b"Bearer caf\xe9"])
def test_no_key_or_a_wrong_one_is_401_before_the_body_is_looked_at(local_server, header):
    headers = {"Authorization": header} if header else {}
    response = httpx.post(f"{local_server.url}/v1/sessions", headers=headers, content="{", trust_env=False)
    assert problem(response) == (401, "unauthorized")
    assert response.headers["WWW-Authenticate"] == "Bearer"


def test_unknown_routes_and_methods_are_problems_too(quick_box):
    assert problem(quick_box.request("POST", "/tools/teleport")) == (404, "tool_not_found")
    assert problem(quick_box.request("GET", "/tools/read")) == (405, "method_not_allowed")


def test_a_bad_body_gets_a_clear_error_and_the_session_goes_on(box):
    for body, code, words in [
        (b'{"path": ', "invalid_json", "line 1"),
        (b'{"path": "caf\xe9"}', "invalid_json", "unicode"),
        (b'{"path": "\\ud800"}', "invalid_json", "lone surrogate"),
        (b'{"path": "\\udc00x"}', "invalid_json", "lone surrogate"),
        (b'{"path": "a", "limit": NaN}', "invalid_json", "column"),
        (b"[" * 100_000, "invalid_json", "recursion limit"),
        (b'{"path": "a", "offset": ' + b"9" * 5000 + b"}", "invalid_json", "range"),
        (b'{"path": "a", "pth": 1}', "invalid_request", "body.pth: Unknown field"),
        (b'{"path": 1}', "invalid_request", "body.path"),
        (b"", "invalid_request", "body.path: Field required"),
        (b"[]", "invalid_request", "JSON object"),
        (b"null", "invalid_request", "body"),
    ]:
        response = box.request("POST", "/tools/read", content=body)
        assert problem(response) == (422, code), body[:40]
        assert words in response.json()["detail"]
    result = box.call("read", path="a\0b")
    assert (result.code, "NUL" in result.output) == ("invalid_argument", True)
    assert box.sh("echo fine") == "fine\n"


def test_a_tool_call_may_be_32_mib_and_no_more(box):
    def body(size):
        return b'{"path":"big","content":"' + b"a" * (size - 27) + b'"}'

    assert box.request("POST", "/tools/write", content=body(32 * MIB)).json()["ok"]
    for content in (body(32 * MIB + 1), iter([body(33 * MIB)])):
        response = box.request("POST", "/tools/write", content=content)
        assert problem(response) == (413, "body_too_large")
        assert "32 MiB" in response.json()["detail"]
    assert box.sh("wc -c < big").strip() == str(32 * MIB - 27)


def test_a_flood_of_json_values_is_refused_but_text_that_looks_like_one_is_not(quick_box):
    flood = json.dumps({"ignore": [[]] * 500_000})
    assert problem(quick_box.request("POST", "/tools/ls", content=flood)) == (413, "body_too_large")
    quick_box.ok("write", path="data.json", content=json.dumps([["a\\", 1]] * 300_000))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_json_is_understood_however_it_was_saved_and_labelled(quick_box, encoding):
    body = '{"path": "f",\r\n "content": "café"}'.encode(encoding)
    headers = {"Content-Type": "application/x-www-form-urlencoded"}
    assert quick_box.request("POST", "/tools/write", content=body, headers=headers).json()["ok"]
    assert quick_box.get("f") == "café".encode()


@pytest.mark.parametrize(
    ("body", "words"),
    [
        ({"workspace": "relative"}, "body.workspace"),
        ({"workspace": "/a\0"}, "NUL"),
        ({"workspace": "/a/../proc/1"}, "under /proc"),
        ({"env": {"A=B": ""}}, "body.env"),
        ({"env": {"A": "x" * 200_000}}, "A is over the limit"),
        ({"limits": {"memory_mb": 1}}, "body.limits.memory_mb"),
        ({"policy": {"blocked_paths_add": ["*.pem"]}}, "is literal"),
        ({"policy": {"root": []}}, "body.policy.root: Unknown field"),
    ],
)
def test_a_bad_session_request_names_its_field(local_server, body, words):
    response = local_server.http.post("/v1/sessions", json=body)
    assert problem(response) == (422, "invalid_request")
    assert words in response.json()["detail"]


def test_a_raw_request_that_would_be_misread_is_refused(quick_box):
    for response, words in [
        (quick_box.request("PUT", "/files?path=f&mod=755", content=b"x"), "query.mod: Unknown field"),
        (quick_box.request("PUT", "/files?path=caf%e9", content=b"x"), "UTF-8"),
        (quick_box.request("PUT", "/files?path=f", files={"file": b"x"}), "not in a form"),
        (quick_box.request("GET", "/archive?exclude=*.pyc"), "not a path or a glob"),
    ]:
        assert problem(response) == (422, "invalid_request")
        assert words in response.json()["detail"]
    assert quick_box.sh("ls") == ""
