import base64
import hashlib
import random
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest

from tests.support.parts import eventually
from tests.support.previews import Preview, start_app
from tests.support.server import API_KEY
from tests.support.tenants import refusal

MIB = 1024 * 1024


def test_a_request_reaches_the_app_as_it_was_written(preview):
    target = "/a%2Fb//caf%C3%A9?x=1&x=%20+&&empty="
    seen = preview.request("DELETE", target, headers={"Authorization": "Bearer the-apps-own"}).json()
    assert (seen["method"], seen["target"]) == ("DELETE", target)
    assert seen["headers"]["authorization"] == "Bearer the-apps-own"
    assert seen["headers"]["host"] == "localhost:3000"


@pytest.mark.parametrize("is_chunked", [False, True])
def test_a_body_larger_than_every_buffer_arrives_whole(preview, is_chunked):
    body = random.Random(1).randbytes(6 * MIB)
    content = iter([body[:5], body[5:]]) if is_chunked else body
    assert preview.request("PUT", content=content).json()["sha256"] == hashlib.sha256(body).hexdigest()


def test_a_stream_is_passed_on_as_it_comes(preview):
    with preview.stream("GET", "/events?name=stream") as response:
        lines = filter(None, response.iter_lines())
        assert next(lines) == "data: first"
        preview.get("/release?name=stream")
        assert list(lines) == ["data: second"]


def test_a_slow_reader_holds_back_the_app_and_nothing_else(preview):
    with preview.stream("GET", "/download?mb=500&name=slow") as response:
        chunks = response.iter_raw()
        next(chunks)
        sent = []

        def has_stalled():
            assert preview.box.sh("echo hi") == "hi\n"
            sent.append(preview.note("slow"))
            return sent[-5:] == [sent[-1]] * 5

        eventually(has_stalled)
        # The kernel's socket buffers hold most of this.
        assert sent[-1] < 64
    eventually(lambda: preview.note("slow") == "left")


def test_many_requests_at_once_are_all_answered(preview):
    with ThreadPoolExecutor(80) as pool:
        targets = list(pool.map(lambda n: preview.get(f"/file/{n}").json()["target"], range(80)))
    assert targets == [f"/file/{n}" for n in range(80)]


def test_an_app_on_the_ipv6_loopback_is_found(app):
    if not app.call("bash", command="grep -q ' lo$' /proc/net/if_inet6").ok:
        pytest.skip("this kernel has no IPv6")
    start_app(app, 3006, "::1")
    assert Preview(app, 3006).get().json()["headers"]["host"] == "localhost:3006"


def test_the_api_is_not_served_under_a_previews_name(quick_preview):
    for path in ("/v1/sessions", "/healthz", "/openapi.json"):
        response = quick_preview.get(path, headers={"Authorization": f"Bearer {API_KEY}"})
        assert response.json()["target"] == path


def test_toolbays_keys_are_never_passed_on(quick_preview):
    token = quick_preview.box.request("POST", "/tokens").json()["key"]
    for key in (API_KEY, token):
        basic = base64.b64encode(f"me:{key}".encode()).decode()
        headers = {
            "Authorization": f"Bearer {key}",
            "X-Api-Key": key,
            "X-Basic": f"Basic {basic}",
            "X-Json": f'{{"key": "{key}"}}',
            "Referer": f"https://example.com/?a=1&key={key}&b=2",
            "Cookie": f"theme=dark; toolbay={key}; lang=en",
        }
        response = quick_preview.get(f"/echo?a=1&key={key}&b=2", headers=headers)
        assert key not in response.text
        assert basic not in response.text
        assert response.json()["target"] == "/echo?a=1&b=2"
        assert response.json()["headers"]["cookie"] == "theme=dark; lang=en"


def test_the_app_does_not_learn_the_secret_name(quick_preview):
    url = quick_preview.url
    headers = {"Origin": url, "Referer": f"{url}/page", "X-Forwarded-Host": quick_preview.host}
    response = quick_preview.get(headers=headers | {"X_Forwarded_Host": quick_preview.host})
    assert quick_preview.host not in response.text
    assert response.json()["headers"]["referer"] == "http://localhost:3000/page"


def test_an_app_may_be_given_its_public_name(app):
    preview = Preview(app, rewrite_host=False)
    seen = preview.get(headers={"Origin": preview.url, "X-Forwarded-Host": "example.com"}).json()["headers"]
    assert (seen["host"], seen["x-forwarded-host"]) == (preview.host, preview.host)
    assert (seen["origin"], seen["x-forwarded-proto"]) == (preview.url, "http")


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        ("http://localhost:3000/next?a=1", "{url}/next?a=1"),
        ("http://127.0.0.1:3000", "{url}"),
        ("/next", "/next"),
        ("http://localhost:30001/", "http://localhost:30001/"),
        ("https://example.com/?to=http://localhost:3000/", "https://example.com/?to=http://localhost:3000/"),
    ],
)
def test_a_redirect_to_the_app_itself_stays_in_the_preview(quick_preview, given, expected):
    response = quick_preview.get("/reply", params={"status": 302, "Location": given})
    assert (response.status_code, response.headers["location"]) == (
        302,
        expected.format(url=quick_preview.url),
    )


def test_a_response_cannot_reach_past_its_preview(quick_preview):
    given = {
        "Set-Cookie": "a=1; Domain=localhost; HttpOnly",
        "X-Accel-Redirect": "/internal",
        "Referrer-Policy": "unsafe-url",
        "X-Own": "kept",
    }
    headers = quick_preview.get("/reply", params=given).headers
    assert [headers.get(name) for name in given] == ["a=1; HttpOnly", None, "same-origin", "kept"]


def test_answers_without_a_body_keep_their_meaning(quick_preview):
    head = quick_preview.request("HEAD", "/")
    assert (head.content, head.headers["content-length"]) == (b"", str(len(quick_preview.get("/").content)))
    for status in (204, 304, 404, 500):
        response = quick_preview.get("/reply", params={"status": status})
        assert (response.status_code, response.headers.get("x-toolbay-problem")) == (status, None)


def test_an_old_server_that_ends_by_hanging_up_works(quick_preview):
    assert quick_preview.get("/raw", params={"text": "HTTP/1.0 200 OK\nA: b\n\nold"}).text == "old"


@pytest.mark.parametrize(
    ("text", "times", "said"),
    [
        ("", 1, "hung up"),
        ("-ERR unknown command\r\n\r\n", 1, "plain HTTP"),
        ("HTTP/1.1 101 Switching\r\n\r\n", 1, "plain HTTP"),
        ("HTTP/1.1 999 Odd\r\n\r\n", 1, "status 999"),
        ("HTTP/1.1 200 OK\r\n", 20_000, "KiB of headers"),
    ],
)
def test_an_answer_that_is_not_http_is_explained(quick_preview, text, times, said):
    response = quick_preview.get("/raw", params={"text": text, "times": times})
    assert refusal(response) == (502, "preview_failed")
    assert said in response.json()["detail"]


@pytest.mark.parametrize(
    "rest", ["Content-Length: 9\r\n\r\nhalf", "Transfer-Encoding: chunked\r\n\r\n1\r\na\r\n"]
)
def test_a_cut_response_is_not_passed_off_as_whole(quick_preview, rest):
    with pytest.raises(httpx.RemoteProtocolError):
        quick_preview.get("/raw", params={"text": f"HTTP/1.1 200 OK\r\n{rest}"})


def test_a_port_on_which_nothing_listens_is_explained(preview):
    silent = Preview(preview.box, 3999)
    assert refusal(silent.get()) == (502, "preview_not_listening")
    page = silent.get(headers={"Accept": "text/html"})
    assert "Nothing is listening on port 3999" in page.text
    assert page.headers["content-type"].startswith("text/html")
