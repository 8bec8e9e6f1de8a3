"""Snapshots as their tenant uses them."""

import signal
import uuid
from concurrent.futures import ThreadPoolExecutor

from tests.support.box import Box
from tests.support.images import busybox_image
from tests.support.parts import engine, eventually
from tests.support.server import toolbay_after
from tests.support.tenants import journal, refusal

ANY_SMALL_IMAGE = {"images": ["*"], "allow_root": True}


def ids(http, **filters):
    return [
        item["id"] for item in http.get("/v1/snapshots", params=filters).raise_for_status().json()["items"]
    ]


def at_once(count, request):
    with ThreadPoolExecutor(count) as threads:
        return sorted(threads.map(lambda _: request().status_code, range(count)))


def test_a_later_session_has_a_snapshots_files_and_none_of_its_sessions_settings(server, open_box, snapshot):
    image = {"image": busybox_image(), "user": "1234"} if server.backend == "docker" else {}
    box = open_box(
        server, workspace="/srv/app", env={"E": "e"}, secrets={"S": "s" * 20}, labels={"a": "b"}, **image
    )
    box.sh("mkdir d; cd d; echo then > f; export V=1 COPY=$S")
    taken = snapshot(box, name="ready")
    box.sh("echo now > f")
    box.delete()
    assert server.http.get(f"/v1/snapshots/{taken['id']}").json() == taken
    assert (taken["name"], taken["session_id"], taken["labels"]) == ("ready", box.id, {})

    later = open_box(server, snapshot=taken["id"], env={"OWN": "o"})

    assert later.sh('cat f; pwd; echo "$V,$OWN,$E,$S,$COPY"') == "then\n/srv/app/d\n1,o,,,\n"
    assert [
        later.session[name] for name in ("snapshot", "workspace", "user", "image", "labels", "secrets")
    ] == [*(taken["id"], "/srv/app", image.get("user"), image.get("image", box.session["image"]), {}, [])]


def test_snapshots_are_listed_deleted_and_journalled(quick_box, snapshot):
    http, mark = quick_box.http, uuid.uuid4().hex
    first, second, third = (snapshot(quick_box, labels={mark: value})["id"] for value in "aab")
    assert ids(http, session_id=quick_box.id) == ids(http, label=mark) == [first, second, third]
    assert ids(http, label=f"{mark}=b") == [third]
    page = http.get("/v1/snapshots", params={"label": mark, "limit": 2}).json()
    assert ids(http, label=mark, cursor=page["next_cursor"]) == [third]

    assert http.delete(f"/v1/snapshots/{second}").status_code == 204
    for response in (
        http.delete(f"/v1/snapshots/{second}"),
        http.get(f"/v1/snapshots/{second}"),
        http.post("/v1/sessions", json={"snapshot": second}),
    ):
        assert refusal(response) == (404, "snapshot_not_found")
    events = journal(quick_box, "snapshot.created", "snapshot.deleted")
    assert [(event["type"].partition(".")[2], event["data"]["snapshot_id"]) for event in events] == [
        *(("created", first), ("created", second), ("created", third), ("deleted", second))
    ]


def test_a_request_that_contradicts_its_snapshot_is_refused(quick_box, snapshot):
    taken = snapshot(quick_box)["id"]
    for field, value in {"image": "other", "user": "1", "workspace": "/other"}.items():
        response = quick_box.http.post("/v1/sessions", json={"snapshot": taken, field: value})
        assert refusal(response) == (422, "invalid_request")
        assert f"snapshot's {field}" in response.json()["detail"]


def test_one_key_takes_one_snapshot_and_starts_one_session(quick_box):
    http, key = quick_box.http, {"Idempotency-Key": uuid.uuid4().hex}
    assert at_once(4, lambda: quick_box.request("POST", "/snapshots", headers=key)) == [201] * 4
    [taken] = ids(http, session_id=quick_box.id)
    assert refusal(quick_box.request("POST", "/fork", headers=key)) == (422, "idempotency_key_reused")
    started = http.post("/v1/sessions", json={"snapshot": taken}, headers=key).json()
    http.delete(f"/v1/snapshots/{taken}").raise_for_status()
    assert http.post("/v1/sessions", json={"snapshot": taken}, headers=key).json() == started
    http.delete(f"/v1/sessions/{started['id']}").raise_for_status()


def test_a_snapshot_survives_a_crash_and_files_with_no_record_do_not(own_server):
    # With a pool, whose empty sandboxes must not stand in for the snapshot.
    server = own_server("local", pool_size=1)
    box = server.session()
    box.sh("echo kept > f")
    taken = box.request("POST", "/snapshots").json()
    server.stop(signal.SIGKILL)
    directory = server.data_dir / "local" / "snapshots"
    [whole] = directory.iterdir()
    # As a crash leaves one that was being taken.
    (directory / "half" / "workspace").mkdir(parents=True)
    (directory.with_name("provisional") / "half").touch()
    server.start()
    eventually(lambda: list(directory.iterdir()) == [whole])
    assert server.session(snapshot=taken["id"]).sh("cat f") == "kept\n"
    server.http.delete(f"/v1/snapshots/{taken['id']}").raise_for_status()
    assert list(directory.iterdir()) == []


def test_quotas_hold_under_a_race(docker_server, accounts):
    name, owner = accounts.tenant(quota=ANY_SMALL_IMAGE | {"snapshots": 2, "sessions": 2})
    box = docker_server.session(owner, image=busybox_image(), limits={"disk_mb": 16})
    box.sh("head -c 3000000 /dev/urandom > f")

    assert at_once(5, lambda: box.request("POST", "/snapshots")) == [201, 201, 429, 429, 429]
    assert at_once(3, lambda: box.request("POST", "/fork")) == [201, 429, 429]
    used = owner.get("/v1/usage").json()["used"]
    assert (used["snapshots"], used["sessions"], used["disk_mb"]) == (2, 2, 2 * 16 + 2 * 3)

    quota = {"snapshots": None, "sessions": None, "disk_mb": used["disk_mb"] + 5}
    docker_server.http.patch(f"/v1/tenants/{name}", json={"quota": quota}).raise_for_status()
    assert at_once(2, lambda: box.request("POST", "/snapshots")) == [201, 429]
    assert len(ids(owner)) == 3


def test_a_snapshot_gives_no_right_that_its_tenant_has_lost(docker_server, accounts):
    name, owner = accounts.tenant(quota=ANY_SMALL_IMAGE)
    box = docker_server.session(owner, image=busybox_image())
    box.sh("head -c 17825792 /dev/zero > f")
    body = {"snapshot": box.request("POST", "/snapshots").json()["id"]}
    too_small = owner.post("/v1/sessions", json=body | {"limits": {"disk_mb": 16}})
    assert (too_small.status_code, "18 MiB" in too_small.text) == (422, True)
    for lost in ({"allow_root": False}, {"images": []}):
        docker_server.http.patch(f"/v1/tenants/{name}", json={"quota": ANY_SMALL_IMAGE | lost})
        assert refusal(owner.post("/v1/sessions", json=body)) == (403, "not_allowed")
        assert refusal(box.request("POST", "/fork")) == (403, "not_allowed")


def test_a_layer_that_no_helper_can_see_is_committed_up_to_the_limit_on_layers(own_server):
    # An image with as many layers as the real limit takes minutes to load.
    limit = len(engine().api.inspect_image(busybox_image())["RootFS"]["Layers"]) + 1
    # As under gVisor, where each container has a kernel of its own.
    change = f"""
from toolbay.backends.docker import layers
layers.MAX_LAYERS, helper = {limit}, layers.Layers._helper
layers.Layers._helper = lambda *given: (body := helper(*given), body["HostConfig"].pop("PidMode"))[0]
"""
    server = own_server("docker", command=toolbay_after(change))
    box = server.session(image=busybox_image())
    box.sh("echo a > f; echo b > /bin/f")
    deepest = Box(box.http, box.request("POST", "/fork").raise_for_status().json())
    assert deepest.sh("cat f /bin/f") == "a\nb\n"
    [image] = engine().api.images(filters={"label": f"toolbay.refit={server.instance}"})
    assert refusal(server.http.post("/v1/sessions", json={"image": image["Id"]})) == (
        422,
        "image_unavailable",
    )
    for route in ("/fork", "/snapshots"):
        assert refusal(deepest.request("POST", route)) == (409, "snapshot_too_deep")
    used = server.http.get("/v1/usage").json()["used"]
    assert (used["sessions"], used["snapshots"]) == (2, 0)


def test_a_back_end_that_has_no_snapshots_says_so(own_server):
    change = "from toolbay.backends.local import LocalBackend; LocalBackend.capabilities = frozenset()"
    server = own_server("local", command=toolbay_after(change))
    box = server.session()
    for url, body in (
        (f"{box.url}/fork", {}),
        (f"{box.url}/snapshots", {}),
        ("/v1/sessions", {"snapshot": "a"}),
    ):
        assert refusal(server.http.post(url, json=body)) == (422, "unsupported")
