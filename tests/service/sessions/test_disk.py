"""The watchdog of disk use, on a real server."""

import shutil

import pytest

from tests.support.commands import start
from tests.support.images import busybox_image, derived_image
from tests.support.parts import engine, eventually

QUICK = {"interval_s": 0.2}
# Each file is under the limit on one file.
WRITE_40_MIB = "for i in {1..5}; do head -c $((8 << 20)) /dev/zero >$RANDOM$i.bin; done"
BECAME_FULL = "became full while it ran, so a file may be incomplete"


def state(box):
    return box.request("GET").json()["state"]


def measured(box):
    """Wait for a measurement that began after this call."""

    def measured_at():
        return box.request("GET", "/resources").json()["disk_measured_at"]

    first = measured_at()
    for _ in range(2):
        box.sh(":")
        first = eventually(lambda first=first: (last := measured_at()) != first and last)


def is_told_it_is_full(box):
    """The command during which the service's verdict arrives fails, though it writes nothing."""
    result = box.call("bash", command=":")
    assert result.ok or (result.code == "no_space" and BECAME_FULL in result.output), result.output
    return "its limit is 16 MiB" in result.output


def grow_until_stopped(box):
    """Bounded at 200 MiB."""
    start(box, "for i in {1..40}; do head -c $((5 << 20)) /dev/zero >$RANDOM$i.bin; sleep 0.5; done")
    eventually(lambda: state(box) == "stopped")


@pytest.mark.parametrize("place", ["workspace", "volume of the image"])
def test_files_that_the_agent_cannot_see_make_a_session_full_until_they_are_deleted(own_server, place):
    server = own_server("docker", disk=QUICK)
    lines = ["ENV PLAIN=1"] if place == "workspace" else ["VOLUME /workspace"]
    image = derived_image(lines, base=busybox_image())
    box, neighbour = (server.session(image=image, user="1000", limits={"disk_mb": 16}) for _ in range(2))
    job = start(neighbour, "sleep 300")
    box.call("bash", command=f"echo kept >note; mkdir -m 300 unlisted; (cd unlisted; {WRITE_40_MIB})")
    eventually(lambda: is_told_it_is_full(box))
    assert "its limit is 16 MiB" in box.sh(":")
    for _ in range(2):
        refused = box.call("bash", command="cat note; echo more >>note")
        assert (refused.code, refused.output[:5]) == ("no_space", "kept\n")
        assert box.call("write", path="new", content="x").code == "no_space"
        box.request("POST", "/stop").raise_for_status()

    box.sh("chmod 700 unlisted; rm -r unlisted")
    eventually(lambda: box.call("write", path="new", content="x").ok)
    assert box.sh("head -c $((10 << 20)) /dev/zero >fits") == ""
    measured(box)
    assert box.sh("cat note") == "kept\n"
    assert "is running" in neighbour.ok("process", action="poll", id=job).output


def test_a_command_that_runs_when_the_verdict_arrives_is_told_though_it_succeeds(own_server):
    server = own_server("docker", disk=QUICK)
    box = server.session(image=busybox_image(), user="1000", limits={"disk_mb": 16})
    hidden_files = f"mkdir -m 300 unlisted; (cd unlisted; {WRITE_40_MIB}) 2>/dev/null"
    result = box.call("bash", command=f"{hidden_files}; until [ $(ulimit -Sf) = 0 ]; do sleep 0.05; done")
    assert (result.code, result.data["exit_code"]) == ("no_space", 0)
    assert BECAME_FULL in result.output


def test_a_session_that_grows_while_full_is_stopped_and_wakes_full(own_server):
    box = own_server("docker", disk=QUICK).session(image=busybox_image(), limits={"disk_mb": 16})
    # Bounded at 300 MiB.
    lifting_the_limit = "(ulimit -Sf hard; head -c $((5 << 20)) /dev/zero >$i.bin)"
    start(box, f"for i in {{1..60}}; do {lifting_the_limit}; sleep 0.5; done 2>/dev/null")
    eventually(lambda: state(box) == "stopped")
    woken = box.call("bash", command=f"i=next; {lifting_the_limit}")
    assert woken.code == "no_space", woken.output
    assert "kept growing" in woken.output
    assert "its limit is 16 MiB" in woken.output
    assert box.get("next.bin") == b""


def test_below_the_floor_new_sessions_are_refused_and_only_growing_ones_are_stopped(own_server, backend):
    server = own_server(backend, disk=QUICK)
    image = {"image": busybox_image()} if backend == "docker" else {}
    grower, quiet = server.session(**image), server.session(**image)
    server.stop()
    # No disk has this much free.
    server.settings["disk"] = QUICK | {"min_free_mb": 1000 * (shutil.disk_usage("/").free >> 20)}
    server.start()

    refusal = server.http.post("/v1/sessions", json={})
    assert (refusal.status_code, refusal.json()["code"]) == (503, "at_capacity")
    assert int(refusal.headers["Retry-After"]) > 0
    job = start(quiet, "sleep 300")
    grow_until_stopped(grower)
    assert "host is almost out of disk space" in grower.sh("rm *.bin")
    assert "is running" in quiet.ok("process", action="poll", id=job).output


def test_readiness_says_whether_the_disk_limit_is_hard(open_box, docker_server):
    box = open_box(docker_server)
    (container,) = (c for c in docker_server.containers() if c["Labels"].get("toolbay.session") == box.id)
    has_quota = bool(engine().api.inspect_container(container["Id"])["HostConfig"].get("StorageOpt"))
    assert ("hard_disk_limit" in docker_server.http.get("/readyz").json()["capabilities"]) == has_quota


def test_the_helper_that_reads_free_space_is_replaced_when_it_is_removed(own_server):
    server = own_server("docker", disk=QUICK)

    def helpers():
        found = engine().api.containers(all=True, filters={"label": f"toolbay.store={server.instance}"})
        return {each["Id"]: each["State"] for each in found}

    (first,) = helpers()
    engine().api.remove_container(first, force=True)
    eventually(lambda: first not in (found := helpers()) and "running" in found.values())


def test_kept_output_gives_way_to_the_sessions_own_files(own_server):
    box = own_server("docker", disk=QUICK).session(image=busybox_image(), limits={"disk_mb": 60})
    job = start(box, "sleep 300")
    for files_mib in (0, 0, 52):
        box.sh(f"head -c {files_mib << 20} /dev/zero >own.bin")
        last = box.ok("bash", command=f"yes {'x' * 200} | head -c {30 << 20}; echo; echo end")
        measured(box)
        assert box.request("GET", f"/processes/{job}").json()["state"] == "running"
        if not files_mib:
            assert "end" in box.ok("output", ref=last.data["output_ref"], offset=-1).output
    assert int(box.sh("du -sm /.toolbay/state").split()[0]) <= 8
