"""What a connection may send, and how long it may stall."""

import contextlib
import http.client
import json
import socket

import pytest

from tests.support.parts import eventually, need_backend
from tests.support.server import API_KEY, Server
from toolbay.server.connections import MAX_ANONYMOUS, MAX_HEADERS, MAX_PIPELINED

pytestmark = pytest.mark.e2e

KEY = f"Authorization: Bearer {API_KEY}\r\n".encode()
HEALTH = b"GET /healthz HTTP/1.1\r\nHost: x\r\n"
CHUNKED = b"POST /v1/sessions HTTP/1.1\r\nTransfer-Encoding: chunked\r\n" + KEY + b"\r\n"
MIB = 1024 * 1024


@pytest.fixture(scope="module")
def impatient(tmp_path_factory):
    need_backend("local")
    with Server(tmp_path_factory.mktemp("server"), "local", head_timeout_s=1, stall_timeout_s=1) as server:
        yield server


@pytest.fixture
def connect():
    with contextlib.ExitStack() as stack:

        def open_(server, sent=b""):
            link = stack.enter_context(socket.create_connection(("127.0.0.1", server.port), timeout=60))
            link.sendall(sent)
            return link

        yield open_


def answer(link):
    """The status of the next response, and its code if it is a problem."""
    with http.client.HTTPResponse(link) as response:
        response.begin()
        body = response.read()
    is_problem = response.headers["content-type"] == "application/problem+json"
    return response.status, json.loads(body)["code"] if is_problem else None


def rest(link):
    """All that comes until the server ends the connection."""
    received = bytearray()
    with contextlib.suppress(ConnectionError):
        while data := link.recv(MIB):
            received += data
    return bytes(received)


def is_cut(link, more):
    try:
        link.sendall(more)
    except ConnectionError:
        return True
    return False


TOO_LARGE = {
    "one header": lambda: HEALTH + b"X: " + b"a" * (100 * MIB) + b"\r\n\r\n",
    "a header just over": lambda: HEALTH + b"X: " + b"a" * 65536 + b"\r\n\r\n",
    "a name with no end": lambda: HEALTH + b"a" * MIB,
    "many headers": lambda: HEALTH + b"X: a\r\n" * MAX_HEADERS + b"\r\n",
    "blank lines": lambda: b"\r\n" * MIB,
    "a WebSocket's": lambda: HEALTH + b"Connection: Upgrade\r\nUpgrade: websocket\r\nX: " + b"a" * MIB,
    "a chunk's extension": lambda: CHUNKED + b"2;" + b"a" * MIB,
    "a trailer": lambda: CHUNKED + b"2\r\n{}\r\n0\r\nX: " + b"a" * MIB,
    "many trailers": lambda: CHUNKED + b"2\r\n{}\r\n0\r\n" + b"X: a\r\n" * 20_000,
}


@pytest.mark.parametrize("case", TOO_LARGE)
def test_headers_over_the_limit_are_refused(local_server, connect, case):
    link = connect(local_server, TOO_LARGE[case]())
    assert answer(link) == (431, "headers_too_large")
    assert rest(link) == b""


@pytest.mark.parametrize("size", [65536, 20 * MIB])
def test_long_url_is_refused_before_the_key_is_missed(local_server, connect, size):
    assert answer(connect(local_server, b"GET /" + b"a" * size)) == (414, "url_too_long")


def test_what_is_not_http_is_a_problem(local_server, connect):
    assert answer(connect(local_server, b"hello there\r\n\r\n")) == (400, "malformed_request")


def test_limits_hold_for_each_request_of_a_connection(local_server, connect):
    link = connect(local_server)
    for _ in range(3):
        link.sendall(b"GET /healthz?%b HTTP/1.1\r\nX: %b\r\n\r\n" % (b"a" * 65_000, b"a" * 65_000))
        assert answer(link) == (200, None)
    link.sendall(HEALTH + b"X: " + b"a" * MIB)
    assert answer(link) == (431, "headers_too_large")


def test_trailer_is_not_a_header(local_server, connect):
    head = b"GET /v1/sessions HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n"
    assert answer(connect(local_server, head + b"0\r\n" + KEY + b"\r\n")) == (401, "unauthorized")


def test_pipelined_requests_are_answered_up_to_the_limit(local_server, connect):
    answers = rest(connect(local_server, (HEALTH + b"\r\n") * 200)).split(b"HTTP/1.1 ")[1:]
    assert [one[:3] for one in answers] == [b"200"] * (MAX_PIPELINED + 1)
    assert b"connection: close" in answers[-1]


def test_hanging_up_stops_a_call_with_a_request_pipelined_behind_it(quick_box, local_server, connect):
    body = b'{"command": "touch began; sleep 600"}'
    head = f"POST {quick_box.url}/exec HTTP/1.1\r\nContent-Length: {len(body)}\r\n".encode()
    link = connect(local_server, head + KEY + b"\r\n" + body + HEALTH + b"\r\n")
    eventually(lambda: "began" in quick_box.sh("ls"))
    link.close()
    eventually(lambda: not quick_box.request("GET", "/processes").json()["items"])


def test_caller_that_stalls_is_cut(impatient, connect):
    post = b"POST /v1/sessions HTTP/1.1\r\nContent-Length: 1000000\r\n"
    silent, half_head = connect(impatient), connect(impatient, HEALTH)
    half_body, refused = connect(impatient, post + KEY + b"\r\n{"), connect(impatient, post + b"\r\n")
    kept, idle = connect(impatient, HEALTH + b"\r\n"), connect(impatient, HEALTH + b"\r\n")
    assert [answer(link) for link in (kept, idle, refused)] == [(200, None)] * 2 + [(401, "unauthorized")]
    kept.sendall(HEALTH + b"X: ")

    eventually(lambda: is_cut(refused, b" ") and is_cut(kept, b"a"))
    assert rest(silent) == b""
    assert answer(half_head) == answer(half_body) == (408, "request_timeout")
    idle.sendall(HEALTH + b"\r\n")
    assert answer(idle) == (200, None)


def test_only_the_callers_own_stall_counts(impatient, open_box, connect):
    box = open_box(impatient)
    box.sh("head -c 40M /dev/zero > big")
    unread = connect(impatient, f"GET {box.url}/files?path=big HTTP/1.1\r\n".encode() + KEY + b"\r\n")
    assert box.sh("sleep 3; echo done") == "done\n"
    eventually(lambda: '"GET", "path": "' + box.url + "/files" in impatient.log().replace('":"', '": "'))
    assert 0 < len(rest(unread)) < 40 * MIB


def test_oldest_connections_without_a_key_give_way(local_server, connect):
    keyed = connect(local_server, b"GET /v1/sessions HTTP/1.1\r\n" + KEY + b"\r\n")
    oldest = connect(local_server, HEALTH + b"\r\n")
    assert answer(keyed) == answer(oldest) == (200, None)
    # The server's clock for connections ticks once a second, as its `Date` does.
    dates = set()
    eventually(lambda: dates.add(local_server.http.get("/healthz").headers["date"]) or len(dates) > 2)
    for _ in range(MAX_ANONYMOUS):
        connect(local_server, HEALTH)
    assert rest(oldest) == b""
    keyed.sendall(HEALTH + b"\r\n")
    assert answer(keyed) == (200, None)


def test_an_idle_connection_is_closed_after_its_keep_alive(own_server, connect):
    link = connect(own_server("local", keep_alive_s=1), HEALTH + b"\r\n")
    assert answer(link) == (200, None)
    assert rest(link) == b""
