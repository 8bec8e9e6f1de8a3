import pytest

from tests.support.commands import start
from tests.support.images import busybox_image

MIB = 2**20
HOLD_MEMORY_AFTER_WORK = (
    "printf -v held %20971520s; for ((i = 0; i < 200000; i++)); do :; done; "
    "for i in {1..10}; do sleep 300 & done; echo ready; wait"
)


@pytest.fixture
def light_box(open_box, server):
    """Some storage drivers measure a small image much faster."""
    return open_box(server, **({"image": busybox_image()} if server.backend == "docker" else {}))


def resources(box):
    return box.request("GET", "/resources").raise_for_status().json()


def test_use_is_reported_with_the_limits(light_box):
    light_box.sh("head -c $((5 << 20)) /dev/urandom >file")
    before = resources(light_box)
    job = start(light_box, HOLD_MEMORY_AFTER_WORK)
    light_box.ok("process", action="poll", id=job, wait_for_pattern="ready")
    after = resources(light_box)
    assert 5 * MIB <= before["disk_bytes"] < 6 * MIB
    assert after["cpu_ms"] > before["cpu_ms"] + 50
    assert after["memory_bytes"] > before["memory_bytes"] + 15 * MIB
    assert after["pids"] > before["pids"] + 10
    assert after["limits"] == light_box.session["limits"]


def test_looking_is_no_activity_and_wakes_nothing(light_box):
    light_box.put("file", bytes(MIB))
    session = light_box.request("GET").json()
    resources(light_box)
    assert light_box.request("GET").json() == session
    light_box.request("POST", "/stop")
    found = resources(light_box)
    assert (found["state"], found["cpu_ms"], found["memory_bytes"], found["pids"]) == ("stopped", *[None] * 3)
    assert found["disk_bytes"] >= MIB
    assert light_box.request("GET").json()["state"] == "stopped"
