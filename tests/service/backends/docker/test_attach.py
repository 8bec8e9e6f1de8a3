"""The attach socket, against a stand-in that sends exactly the bytes that a test needs."""

import asyncio
import contextlib
import struct

import pytest
from hypothesis import given
from hypothesis import strategies as st

from toolbay.backends.docker.attach import Demultiplexer, attach
from toolbay.backends.docker.endpoint import Endpoint
from toolbay.backends.docker.engine import EngineRefusal, Link
from toolbay.backends.errors import BackendUnavailable

pytestmark = pytest.mark.anyio

UPGRADED = b"HTTP/1.1 101 UPGRADED\r\nConnection: Upgrade\r\nUpgrade: tcp\r\n\r\n"


def frame(stream, payload):
    return struct.pack(">B3xI", stream, len(payload)) + payload


@contextlib.asynccontextmanager
async def engine_that(respond):
    async def serve(reader, writer):
        writers.append(writer)
        await reader.readuntil(b"\r\n\r\n")
        await respond(writer)

    writers = []
    server = await asyncio.start_server(serve, "127.0.0.1", 0)
    endpoint = Endpoint(host="127.0.0.1", port=server.sockets[0].getsockname()[1])
    try:
        yield Link(endpoint=endpoint, api_version="1.41", client=None, tls_context=None)
    finally:
        server.close()
        for writer in writers:
            writer.close()


def sends(data, *, then_close=True):
    async def respond(writer):
        writer.write(data)
        if then_close:
            writer.close()

    return respond


async def read_all(attachment):
    data = bytearray()
    while piece := await attachment.read():
        data += piece
    return data


@given(st.lists(st.tuples(st.sampled_from([1, 2]), st.binary(max_size=40))), st.integers(1, 50))
def test_streams_come_apart_the_same_however_the_bytes_are_split(frames, size):
    data = b"".join(frame(*item) for item in frames)
    streams = Demultiplexer()
    stdout = b"".join(
        piece for at in range(0, len(data), size) for piece in streams.feed(data[at : at + size])
    )
    assert stdout == b"".join(payload for stream, payload in frames if stream == 1)
    assert streams.stderr_tail == b"".join(payload for stream, payload in frames if stream == 2)


async def test_bytes_that_arrive_with_the_upgrade_are_kept_and_stderr_is_bounded():
    noise = frame(2, b"x" * 1_000_000 + b"last words")
    async with engine_that(sends(UPGRADED + frame(1, b"early\r\n\r\n") + noise + frame(1, b"late"))) as link:
        attachment = await attach(link, "id")
        assert await read_all(attachment) == b"early\r\n\r\nlate"
        assert attachment.diagnostics().endswith("last words")
        assert len(attachment.diagnostics()) < 10_000


async def test_output_that_nobody_reads_is_left_with_the_engine():
    megabytes = 64

    async with engine_that(sends(UPGRADED + frame(1, bytes(1 << 20)) * megabytes)) as link:
        attachment = await attach(link, "id")
        await asyncio.sleep(0.3)
        first = await attachment.read()
        assert len(first) < 2 << 20
        assert len(first) + len(await read_all(attachment)) == megabytes << 20


async def test_closing_releases_a_writer_that_waits_on_a_stalled_agent():
    async with engine_that(sends(UPGRADED, then_close=False)) as link:
        attachment = await attach(link, "id")
        attachment.write(bytes(64 << 20))
        draining = asyncio.create_task(attachment.drain())
        await asyncio.sleep(0.05)
        assert not draining.done()
        attachment.close()
        await draining
        assert await attachment.read() == b""


@pytest.mark.parametrize("body", [b"no room\r\n", b'{"message": "no room"}\n'])
async def test_an_error_is_reported_even_if_the_engine_keeps_the_socket_open(body):
    async with engine_that(sends(b"HTTP/1.1 409 Conflict\r\n\r\n" + body, then_close=False)) as link:
        with pytest.raises(EngineRefusal) as caught:
            await attach(link, "id")
    assert (caught.value.status, caught.value.reason) == (409, "no room")


async def test_a_socket_that_closes_unanswered_is_an_outage():
    async with engine_that(sends(b"")) as link:
        with pytest.raises(BackendUnavailable, match="No Docker engine answers"):
            await attach(link, "id")
