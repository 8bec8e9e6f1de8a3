import json
import random

import pytest
from websockets.exceptions import ConnectionClosed, InvalidStatus

from tests.support.parts import eventually
from tests.support.previews import PATIENCE_S, Preview
from tests.support.server import API_KEY
from toolbay.server.previews.websocket import MAX_MESSAGE_BYTES


def ask(socket, message):
    socket.send(message)
    while (answer := socket.recv(PATIENCE_S)) == "welcome":
        pass
    return answer


def close_after(socket, message):
    with pytest.raises(ConnectionClosed) as closed:
        ask(socket, message)
    return closed.value.rcvd


def test_messages_pass_both_ways(preview):
    large = random.Random(1).randbytes(900_000)
    with preview.websocket(subprotocols=["first", "second"], origin=preview.url, max_size=None) as socket:
        assert (socket.subprotocol, socket.recv(PATIENCE_S)) == ("second", "welcome")
        for message in ("naïve ✓", "", b"", b"\x00\xff", large):
            assert ask(socket, message) == message
        assert ask(socket, "in parts") == "café"
        assert ask(socket, "ping me") == "pong there?"
        assert ask(socket, "zeros 5000000") == bytes(5_000_000)


def test_a_close_passes_both_ways(preview):
    with preview.websocket() as socket:
        close = close_after(socket, "bye")
    assert (close.code, close.reason) == (4001, "as you wish")
    with preview.websocket("/socket?name=closing") as socket:
        socket.close(4002, "done")
    assert eventually(lambda: preview.note("closing")) == [4002, "done"]


def test_an_apps_crash_is_no_orderly_close(quick_preview):
    with quick_preview.websocket() as socket:
        assert close_after(socket, "crash") is None


def test_a_message_over_the_limit_closes_the_socket(quick_preview):
    with quick_preview.websocket(max_size=None) as socket:
        assert close_after(socket, f"zeros {MAX_MESSAGE_BYTES + 1}").code == 1009


def test_toolbays_keys_are_never_passed_on(quick_preview):
    with quick_preview.websocket(
        subprotocols=["chat", f"toolbay.key.{API_KEY}"],
        additional_headers={"Authorization": f"Bearer {API_KEY}"},
    ) as socket:
        seen = ask(socket, "show")
    assert API_KEY not in seen
    assert json.loads(seen)["headers"]["sec-websocket-protocol"] == "chat"


def test_the_apps_own_check_still_refuses_a_foreign_origin(quick_preview, quick_box):
    for origin in ("https://example.com", Preview(quick_box).url):
        with pytest.raises(InvalidStatus) as refused, quick_preview.websocket(origin=origin):
            pass
        assert (refused.value.response.status_code, refused.value.response.body) == (403, b"a foreign origin")


def test_a_refusal_comes_before_the_socket_opens(app):
    with pytest.raises(InvalidStatus) as refused, Preview(app, 3999).websocket():
        pass
    assert json.loads(refused.value.response.body)["code"] == "preview_not_listening"
