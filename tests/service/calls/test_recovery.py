"""Every call that the journal starts, it also finishes, whatever died meanwhile."""

import signal
from concurrent.futures import ThreadPoolExecutor

from tests.support.parts import engine, eventually
from tests.support.tenants import journal


def endings(box):
    """The error codes with which each call that was started has ended."""
    events = journal(box, "call.started", "call.finished")
    return {
        (event["tool"], *((end["data"]["error"] or {}).get("code") for end in ends))
        for event in events
        if event["type"] == "call.started"
        for ends in [
            [it for it in events if (it["type"], it["call_id"]) == ("call.finished", event["call_id"])]
        ]
    }


def kill_during_calls(server, boxes):
    with ThreadPoolExecutor(2 * len(boxes)) as pool:
        for box in boxes:
            pool.submit(box.request, "POST", "/tools/bash", json={"command": "sleep 600"})
            pool.submit(box.request, "GET", "/files/watch", params={"path": "."})
        eventually(lambda: all(len(journal(box, "call.started")) == 2 for box in boxes))
        server.stop(signal.SIGKILL)


UNKNOWN = {("bash", "outcome_unknown"), ("watch.follow", "outcome_unknown")}


def test_calls_whose_sandbox_ended_with_the_service_are_finished(own_server):
    server = own_server("local")
    box = server.session()
    kill_during_calls(server, [box])
    server.start()
    eventually(lambda: endings(box) == UNKNOWN)
    server.stop()
    server.start()
    box.ok("ls")
    assert endings(box) == {*UNKNOWN, ("ls", None)}


def test_so_are_those_of_a_container_that_was_killed_or_removed_meanwhile(own_server):
    server = own_server("docker")
    killed, removed, alive = boxes = [server.session() for _ in range(3)]
    kill_during_calls(server, boxes)
    containers = {each["Labels"].get("toolbay.session"): each["Id"] for each in server.containers()}
    engine().api.kill(containers[killed.id])
    engine().api.remove_container(containers[removed.id], force=True)
    server.start()
    eventually(lambda: endings(killed) == endings(removed) == UNKNOWN)
    eventually(lambda: endings(alive) == {("bash",), ("watch.follow", "outcome_unknown")})
    assert all(box.request("GET", "/events/verify").json()["valid"] for box in boxes)
