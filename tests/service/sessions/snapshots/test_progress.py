"""A long copy reports its progress to a caller who asks, and is otherwise the same request."""

import json

import httpx
import pytest

from tests.support.parts import eventually
from tests.support.server import API_KEY
from tests.support.tenants import refusal
from toolbay.client import AsyncToolbay, Toolbay
from toolbay.client.sse import EventDecoder

LARGE = "yes | head -c 40M > large"
PROGRESS = {"progress": "true"}


def events(response):
    assert (response.status_code, response.headers["content-type"].split(";")[0]) == (
        202,
        "text/event-stream",
    )
    return EventDecoder().feed(response.content)


def forks_of(box):
    return [it for it in box.http.get("/v1/sessions").json()["items"] if it["forked_from"] == box.id]


def test_work_that_reports_nothing_gets_the_usual_answer(local_server):
    http, key = local_server.http, {"Idempotency-Key": "no-copy"}
    made = http.post("/v1/sessions", params=PROGRESS, headers=key)
    assert (made.status_code, made.headers["content-type"]) == (201, "application/json")
    assert made.json() == http.post("/v1/sessions", headers=key).json()
    http.delete(f"/v1/sessions/{made.json()['id']}").raise_for_status()
    missing = http.post("/v1/sessions", params=PROGRESS, json={"snapshot": "snap_0"})
    assert refusal(missing) == (404, "snapshot_not_found")


def test_a_long_copy_streams_progress_and_then_the_result_that_a_repeat_gets(quick_box):
    quick_box.sh(LARGE)
    key = {"Idempotency-Key": "once"}
    *reports, last = events(quick_box.request("POST", "/snapshots", params=PROGRESS, headers=key))
    assert ({it.name for it in reports}, last.name) == ({"progress"}, "result")
    final = json.loads(reports[-1].data)
    assert 40 << 20 <= final["done_bytes"] == final["total_bytes"] < 41 << 20

    repeat = quick_box.request("POST", "/snapshots", params=PROGRESS, headers=key)
    assert (repeat.status_code, repeat.json()) == (201, json.loads(last.data))
    quick_box.http.delete(f"/v1/snapshots/{repeat.json()['id']}").raise_for_status()


def test_a_failure_after_progress_is_a_last_event_and_the_clients_usual_error(own_server):
    server = own_server("local", limits={"disk_mb": 64})
    box = server.session()
    box.sh(LARGE)
    server.http.patch("/v1/tenants/default", json={"quota": {"disk_mb": 70}}).raise_for_status()
    last = events(box.request("POST", "/snapshots", params=PROGRESS))[-1]
    assert (last.name, json.loads(last.data)["code"]) == ("error", "quota_exceeded")

    errors = []
    with Toolbay(server.url, API_KEY) as bay:
        for progress in (None, lambda _: None):
            with pytest.raises(Exception, match="quota") as raised:
                bay.get_session(box.id).snapshot(progress=progress)
            errors.append((type(raised.value), raised.value.code, raised.value.retry_after_s))
    assert errors[0] == errors[1]


@pytest.mark.anyio
async def test_the_client_passes_on_the_progress_of_all_three(local_server):
    seen = {"fork": [], "snapshot": [], "session": []}
    async with AsyncToolbay(local_server.url, API_KEY) as bay, bay.session() as session:
        await session.bash(LARGE)
        snapshot = await session.snapshot(progress=seen["snapshot"].append)
        async with (
            session.fork(progress=seen["fork"].append) as fork,
            bay.session(snapshot=snapshot.id, progress=seen["session"].append) as later,
        ):
            for copy in (fork, later):
                assert (await copy.bash("wc -c < large")).output == f"{40 << 20}\n"
        await bay.delete_snapshot(snapshot.id)
    assert all(reports[-1].done_bytes == reports[-1].total_bytes >= 40 << 20 for reports in seen.values())


def test_a_callback_that_raises_leaves_no_fork(local_server, open_box):
    box = open_box(local_server)
    box.sh(LARGE)
    with Toolbay(local_server.url, API_KEY) as bay, pytest.raises(ZeroDivisionError):
        bay.get_session(box.id).fork(progress=lambda _: 1 / 0)
    assert forks_of(box) == []


def test_the_client_repeats_a_stream_that_was_cut_and_gets_the_one_fork(local_server, open_box):
    class CutAfterOnePiece(httpx.SyncByteStream):
        def __init__(self, stream):
            self.pieces, self.close = iter(stream), stream.close

        def __iter__(self):
            yield next(self.pieces)

    def cut(response):
        statuses.append(response.status_code)
        if response.status_code == 202:
            response.stream = CutAfterOnePiece(response.stream)

    box, statuses = open_box(local_server), []
    box.sh(LARGE)
    with httpx.Client(event_hooks={"response": [cut]}, trust_env=False) as http:
        session = Toolbay(local_server.url, API_KEY, http=http).get_session(box.id)
        with session.fork(progress=lambda _: None) as fork:
            assert statuses == [200, 202, 201]
            assert [it["id"] for it in forks_of(box)] == [fork.id]


def test_a_snapshot_is_finished_though_its_reader_hangs_up_and_a_shutdown_waits_for_a_stream(own_server):
    server = own_server("local")
    box = server.session()
    box.sh("yes | head -c 200M > large")
    with server.http.stream("POST", f"{box.url}/snapshots", params=PROGRESS) as response:
        assert response.status_code == 202
    eventually(lambda: server.http.get("/v1/snapshots").json()["items"])

    with server.http.stream("POST", f"{box.url}/snapshots", params=PROGRESS) as response:
        server.stop()
        response.read()
    assert events(response)[-1].name == "result"
