import base64
import contextlib
import json
from concurrent.futures import ThreadPoolExecutor

from tests.support.commands import finish, running, until, wait_until_running
from tests.support.parts import eventually


def launch(box, **body):
    response = box.request("POST", "/processes", json=body)
    assert response.status_code == 201, response.text
    return response.json()["id"]


def listed(box):
    return box.request("GET", "/processes").json()["items"]


def parse(lines):
    event = {}
    for line in lines:
        if line:
            event.update([line.split(": ", 1)])
        elif "event" in event:
            yield event["event"], json.loads(event["data"]), event.get("id")
            event = {}


@contextlib.contextmanager
def following(box, id_, **options):
    with box.http.stream("GET", f"{box.url}/processes/{id_}/output", **options) as response:
        assert response.headers["content-type"].startswith("text/event-stream")
        events = parse(response.iter_lines())
        assert next(events)[0] == "status"
        yield events


def bytes_of(chunk):
    return base64.b64decode(chunk["data_base64"])


def follow(box, id_, **options):
    """Standard output, standard error and the status at the end."""
    with following(box, id_, **options) as events:
        *chunks, (last, status, _) = events
    assert last == "exit"
    out, err = (
        b"".join(bytes_of(data) for name, data, _ in chunks if name == s) for s in ("stdout", "stderr")
    )
    return out, err, status


def test_output_arrives_live_apart_and_exact(box):
    id_ = launch(box, command=rf"printf '\xf0\x9f'; {until('go')}; printf '\0\xff' >&2; exit 3")
    with following(box, id_) as events:
        name, chunk, _ = next(events)
        assert (name, bytes_of(chunk)) == ("stdout", b"\xf0\x9f")
        box.sh("touch go")
        (name, chunk, _), (last, status, _) = events
    assert (name, bytes_of(chunk), chunk["offset"]) == ("stderr", b"\0\xff", 2)
    assert (last, status["state"], status["exit_code"]) == ("exit", "exited", 3)


def test_a_stream_resumes_where_it_was_cut(quick_box):
    id_ = launch(quick_box, command=f"printf one; {until('go')}; printf two >&2; seq 200000")
    with following(quick_box, id_) as events:
        _, _, event_id = next(events)
    quick_box.sh("touch go")
    numbers = b"".join(b"%d\n" % number for number in range(1, 200_001))
    resumed = follow(quick_box, id_, params={"offset": 0}, headers={"Last-Event-ID": event_id})
    assert resumed[:2] == (numbers, b"two")
    assert follow(quick_box, id_, params={"offset": 1})[:2] == (b"ne" + numbers, b"two")


def test_a_late_reader_is_told_how_much_it_missed(open_box, local_server):
    box = open_box(local_server, policy={"max_kept_output_bytes": 65_536})
    finish(box, id_ := launch(box, argv=["seq", "100000"]))
    with following(box, id_) as events:
        (_, first, _), *_ = events
    assert first["dropped_bytes"] == first["offset"] > 500_000


def test_a_stream_ends_with_the_command_though_a_child_writes_on(quick_box):
    id_ = launch(quick_box, command="while :; do echo t; sleep 0.01; done &")
    assert follow(quick_box, id_)[2]["live_processes"] >= 1


def test_a_foreground_call_can_be_followed(quick_box):
    with ThreadPoolExecutor() as pool:
        call = pool.submit(quick_box.sh, f"echo early; {until('go')}; echo late >&2")
        (info,) = eventually(lambda: listed(quick_box))
        with following(quick_box, info["id"]) as events:
            assert bytes_of(next(events)[1]) == b"early\n"
            quick_box.put("go", b"")
            (_, chunk, _), (_, status, _) = events
    assert (bytes_of(chunk), status["exit_code"], call.result()) == (b"late\n", 0, "early\nlate\n")


def test_input_is_written_and_closed(box):
    id_, data = launch(box, argv=["cat"]), bytes(range(256)) * 20_000
    path = f"/processes/{id_}/input"
    written = box.request("POST", path, json={"data_base64": base64.b64encode(data).decode()}).json()
    assert written == {"written_bytes": len(data), "timed_out": False}
    box.request("POST", path, json={"close": True}).raise_for_status()
    assert follow(box, id_)[0] == data
    assert box.request("POST", path, json={"data_base64": "eA=="}).json()["code"] == "not_running"


def test_input_that_is_not_read_is_given_up(quick_box):
    body = {"data_base64": "AAAA" * 2_000_000, "timeout_ms": 50}
    id_ = launch(quick_box, argv=["sleep", "300"])
    written = quick_box.request("POST", f"/processes/{id_}/input", json=body).json()
    assert written["timed_out"]
    assert 0 < written["written_bytes"] < 6_000_000


def test_input_given_at_the_start_waits_for_its_reader(quick_box):
    id_ = launch(quick_box, command=f"{until('go')}; wc -c", stdin_base64="AAAA" * 2_000_000)
    quick_box.sh("touch go")
    assert follow(quick_box, id_)[0] == b"6000000\n"


def test_signals_and_timeouts_show_in_the_status(quick_box):
    for body, number in [({"signal": "INT"}, 2), ({"signal": 9}, 9), ({}, 15)]:
        id_ = launch(quick_box, argv=["sleep", "300"])
        quick_box.request("POST", f"/processes/{id_}/signal", json=body).raise_for_status()
        assert follow(quick_box, id_)[2]["signal"] == number
    assert follow(quick_box, launch(quick_box, argv=["sleep", "300"], timeout_ms=50))[2]["timed_out"]
    assert follow(quick_box, launch(quick_box, argv=["no-such-program"]))[2]["exit_code"] == 127


def test_removing_kills_and_forgets(box):
    id_ = launch(box, command="echo x; setsid sleep 320 & wait")
    wait_until_running(box, "sleep 320")
    assert box.request("GET", f"/processes/{id_}").json()["live_processes"] == 2
    assert box.request("DELETE", f"/processes/{id_}").status_code == 204
    assert not running(box, "sleep 320")
    assert box.sh("ls /.toolbay/state/*/output") == ""
    for method, path in [
        ("GET", ""),
        ("DELETE", ""),
        ("GET", "/output"),
        ("POST", "/input"),
        ("POST", "/signal"),
    ]:
        assert box.request(method, f"/processes/{id_}{path}").json()["code"] == "not_found"


def test_the_routes_and_the_tool_share_one_table(quick_box):
    by_route = launch(quick_box, command="echo out; sleep 0.1; echo err >&2")
    by_tool = quick_box.ok("bash", command="sleep 300", background=True).data["process_id"]
    assert finish(quick_box, by_route).output.startswith("out\nerr\n")
    first = quick_box.request("GET", "/processes", params={"limit": 1}).json()
    second = quick_box.request("GET", "/processes", params={"cursor": first["next_cursor"]}).json()
    assert [info["id"] for info in first["items"] + second["items"]] == [by_route, by_tool]
