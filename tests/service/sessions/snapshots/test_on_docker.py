"""What snapshots and forks leave on the engine, and who can reach it."""

import json
import signal
import uuid
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest

from tests.support.images import busybox_image, derived_image
from tests.support.parts import engine, eventually, is_podman
from tests.support.server import Server
from tests.support.store import entries, images_of, in_store
from tests.support.tenants import accounts_on, refusal

pytestmark = pytest.mark.e2e

SLOW_TO_COPY = "seq 20000 | xargs touch"


@pytest.fixture(scope="module")
def engine_server(tmp_path_factory):
    """A server of this module's own, so that all that it has on the engine is known."""
    busybox_image()
    settings = {"lifetimes": {"sweep_interval_s": 0.5}}
    with Server(tmp_path_factory.mktemp("snapshots"), "docker", **settings) as server:
        yield server


@pytest.fixture
def server(engine_server):
    """Each test ends with the check that nothing is left once all is deleted."""
    yield engine_server
    http = engine_server.http
    for kind in ("snapshots", "sessions"):
        for item in http.get(f"/v1/{kind}").json()["items"]:
            http.delete(f"/v1/{kind}/{item['id']}").raise_for_status()
    eventually(lambda: not (images(engine_server) or stored(engine_server) or engine_server.containers()))


def images(server):
    return images_of(server.instance)


def stored(server, kind=""):
    return {entry for entry in entries(server.instance) if entry.startswith(kind)}


def image_with_volumes():
    lines = [
        "RUN mkdir -p /data/inner && echo seed > /data/seed && echo seed > /data/gone",
        "VOLUME /data/ /data/inner",
        "ENV LD_LIBRARY_PATH=/opt/lib",
        'ENTRYPOINT ["false"]',
    ]
    return derived_image(lines, base=busybox_image())


def test_volumes_and_system_files_are_kept_and_nothing_of_the_session_is_baked_in(server, snapshot):
    env, secret, label = (uuid.uuid4().hex for _ in range(3))
    box = server.session(
        image=image_with_volumes(), env={"E": env}, secrets={"S": secret}, labels={"L": label}
    )
    box.sh("rm /data/gone /bin/yes; echo 1 > /data/inner/f; echo 2 > /bin/new; chown 7:8 /data/inner/f /data")
    box.sh("chmod 4750 /data/inner/f; export COPY=$S; echo $S")
    look = "ls /data /bin/yes 2>&1; cat /data/inner/f /bin/new; stat -c '%u:%g %a' /data /data/inner/f"
    variables = "env | grep -v -e ^E= -e ^S= -e ^COPY= | sort"
    before = box.sh(f"{look}; {variables}")
    taken = snapshot(box)
    box.sh("echo changed > /data/inner/f")

    later = server.session(snapshot=taken["id"])

    assert later.sh(f"{look}; {variables}") == before
    assert "LD_LIBRARY_PATH=/opt/lib" in before
    entry = f"snapshots/{taken['id'].removeprefix('snap_')}"
    assert in_store(server.instance, f"cat {entry}/layer/bin/new") == "2\n"
    assert in_store(server.instance, f"grep -rl -e {env} -e {secret} -e {label} {entry}") == ""
    assert box.id not in json.dumps(
        [it["Labels"] for it in server.containers() if later.id in it["Labels"].values()]
    )
    mounts = [mount for it in server.containers() for mount in it["Mounts"] if mount["RW"]]
    assert {"/data", "/data/inner"} < {mount["Destination"] for mount in mounts}
    assert {mount.get("Name") for mount in mounts} <= {None, "", f"toolbay-{server.instance}-files"}
    box.delete()
    later.delete()
    assert stored(server) == {entry}


def test_a_copy_rests_on_nothing_of_its_ancestors(server, snapshot, fork):
    box = server.session(image=busybox_image())
    box.sh("head -c 1048576 /dev/urandom > 1")
    taken = snapshot(box)["id"]
    child = server.session(snapshot=taken)
    server.http.delete(f"/v1/snapshots/{taken}").raise_for_status()
    child.sh("head -c 1048576 /dev/urandom > 2")
    grandchild = fork(child)
    box.delete()
    child.delete()
    assert [image["Id"] for image in images(server)] == [engine().api.inspect_image(busybox_image())["Id"]]
    assert (len(stored(server, "sandboxes")), stored(server, "snapshots")) == (1, set())

    grandchild.request("POST", "/stop").raise_for_status()
    assert grandchild.sh("ls").startswith("1\n2\n")
    assert grandchild.request("GET", "/resources").json()["disk_bytes"] >> 20 == 2
    grandchild.delete()
    assert stored(server) == set()


def test_no_other_tenant_reaches_a_snapshot_nor_a_later_one_of_the_same_name(server):
    quota = {"images": ["*"], "allow_root": True}
    with accounts_on(server) as accounts:
        (name, owner), (_, stranger) = accounts.tenant(quota=quota), accounts.tenant(quota=quota)
        box = server.session(owner, image=busybox_image())
        taken = box.request("POST", "/snapshots").json()["id"]
        [image] = images(server)
        [tag] = [tag.rpartition("/")[2] for tag in image["RepoTags"] if f"-{server.instance}-" in tag]
        for http in (stranger, server.http):
            assert http.get("/v1/snapshots").json()["items"] == []
            assert refusal(http.post("/v1/sessions", json={"snapshot": taken})) == (404, "snapshot_not_found")
            for alias in (tag, f"docker.io/library/{tag}"):
                assert refusal(http.post("/v1/sessions", json={"image": alias})) == (422, "image_unavailable")

        box.delete()
        server.http.delete(f"/v1/tenants/{name}").raise_for_status()
        assert (images(server), stored(server)) == ([], set())
        server.http.post("/v1/tenants", json={"name": name}).raise_for_status()
        heir = accounts.key(name, "owner")
        assert heir.get("/v1/snapshots").json()["items"] == []


def test_a_snapshot_outlasts_its_images_name_and_says_so_if_the_image_or_its_files_go(server, snapshot):
    name = derived_image([f"LABEL unique={uuid.uuid4()}"], base=busybox_image())
    box = server.session(image=name)
    box.sh("echo kept > /bin/note")
    first, second = ({"snapshot": snapshot(box)["id"]} for _ in range(2))
    box.delete()
    engine().api.remove_image(name)
    later = server.session(**first)
    assert later.sh("cat /bin/note") == "kept\n"
    later.delete()

    in_store(server.instance, f"rm -r snapshots/{first['snapshot'].removeprefix('snap_')}")
    assert refusal(server.http.post("/v1/sessions", json=first)) == (409, "snapshot_lost")
    engine().api.remove_image(images(server)[0]["Id"], noprune=True)
    assert refusal(server.http.post("/v1/sessions", json=second)) == (409, "snapshot_lost")


def is_paused(server):
    return any(it["State"] == "paused" for it in server.containers())


@pytest.mark.parametrize(
    ("route", "is_far_enough"),
    [
        ("/snapshots", is_paused),
        (
            "/fork",
            lambda server: sum(bool(it["Labels"].get("toolbay.session")) for it in server.containers()) > 1,
        ),
    ],
    ids=["while the sandbox is paused", "while the fork is made"],
)
def test_a_crash_leaves_nothing_behind_and_the_original_runs_on(server, route, is_far_enough):
    box = server.session(image=image_with_volumes())
    box.sh(f"{SLOW_TO_COPY}; echo kept > /data/f; sleep 300 & true")
    with ThreadPoolExecutor(1) as thread:
        request = thread.submit(box.request, "POST", route)
        eventually(lambda: is_far_enough(server))
        server.stop(signal.SIGKILL)
        assert isinstance(request.exception(), httpx.TransportError)
    server.start()

    eventually(lambda: not images(server) and len(stored(server)) == len(server.containers()) == 1)
    assert server.http.get("/v1/snapshots").json()["items"] == []
    assert [item["id"] for item in server.http.get("/v1/sessions").json()["items"]] == [box.id]
    left = box.sh("cat /data/f; pidof sleep | wc -w")
    assert left.startswith("kept\n0\n[The sandbox ended.") if is_podman() else left == "kept\n1\n"


def test_a_session_that_is_deleted_during_its_snapshot_leaves_nothing(server):
    box = server.session(image=image_with_volumes())
    box.sh(SLOW_TO_COPY)
    with ThreadPoolExecutor(1) as thread:
        request = thread.submit(box.request, "POST", "/snapshots")
        eventually(lambda: is_paused(server))
        box.delete()
        assert refusal(request.result()) == (404, "session_not_found")
    eventually(lambda: (images(server), stored(server), server.containers()) == ([], set(), []))
