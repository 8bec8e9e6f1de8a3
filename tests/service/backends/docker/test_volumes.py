"""A sandbox's files are on volumes, and its container can be replaced."""

import pytest

from tests.support.images import busybox_image, derived_image, large_workspace_image
from tests.support.parts import engine, eventually
from tests.support.server import toolbay_after
from tests.support.store import helpers
from tests.support.tenants import refusal
from toolbay.backends.docker.labels import SANDBOX

WRITE = "mkdir d && cd d && export V=1 && for f in f ~/f /tmp/f; do echo kept > $f; done"
READ = "cat f ~/f /tmp/f; echo $V"
KEPT = "kept\nkept\nkept\n1\n"


def container_of(server, box):
    [found] = [it for it in server.containers() if it["Labels"].get("toolbay.session") == box.id]
    return found["Id"]


def stop(box):
    box.request("POST", "/stop").raise_for_status()


@pytest.mark.parametrize("is_stopped", [False, True], ids=["running", "stopped"])
def test_a_session_whose_container_is_removed_comes_back_whole(docker_server, open_box, is_stopped):
    box = open_box(docker_server, limits={"pids": 77})
    box.sh(f"{WRITE}; echo kept > /var/tmp/f; echo lost > /dev/shm/f")
    if is_stopped:
        stop(box)
    engine().api.remove_container(container_of(docker_server, box), force=True, v=True)

    result = box.ok("bash", command=f"{READ}; cat /var/tmp/f; ls /dev/shm")

    assert result.output.startswith(f"{KEPT}kept\n[")
    [warning] = result.warnings
    assert "container was removed" in warning["message"]
    assert "No file is lost but those in /dev/shm" in warning["message"]
    assert engine().api.inspect_container(container_of(docker_server, box))["HostConfig"]["PidsLimit"] == 77
    stop(box)
    assert "removed" not in box.sh("true")


def test_a_container_that_is_made_after_its_creation_was_given_up_is_swept(own_server):
    server = own_server("docker", lifetimes={"sweep_interval_s": 1})
    box = server.session(image=busybox_image())
    model = engine().api.inspect_container(container_of(server, box))
    labels, key = model["Config"]["Labels"], "0" * 20
    late = engine().api.create_container(
        model["Image"],
        ["true"],
        name=model["Name"].replace(labels[SANDBOX], key),
        labels=labels | {SANDBOX: key, "toolbay.session": "ses_given_up"},
    )
    eventually(lambda: late["Id"] not in [each["Id"] for each in server.containers()])
    assert box.sh("echo kept") == "kept\n"


def test_a_session_that_could_change_its_layer_is_told_what_went_with_it(docker_server, open_box):
    box = open_box(docker_server, image=large_workspace_image(), user="root")
    box.sh("echo kept > ~/f; echo lost > /etc/f; echo lost > f")
    engine().api.remove_container(container_of(docker_server, box), force=True)

    result = box.call("bash", command="cat ~/f; ls /etc/f f 2>/dev/null")

    assert result.output.startswith("kept\n[")
    assert "Every change to /workspace, installed packages and all other files is lost" in result.output
    assert "/root" in result.output


def test_a_later_stop_does_not_hide_what_was_lost(docker_server, open_box):
    box = open_box(docker_server, image=busybox_image(), user="0")
    engine().api.remove_container(container_of(docker_server, box), force=True)
    box.request("POST", "/start").raise_for_status()
    stop(box)
    assert "all other files is lost" in box.sh("true")


def test_a_place_that_the_user_can_write_in_is_found_and_forked(docker_server, open_box):
    image = derived_image(
        ["RUN mkdir -p /opt/a/b && touch /opt/a/b/f && chmod 666 /opt/a/b/f"], base=busybox_image()
    )
    box = open_box(docker_server, image=image, user="1000")
    box.sh("head -c 2097152 /dev/urandom > /opt/a/b/f")
    assert box.request("GET", "/resources").json()["disk_bytes"] >> 20 == 2
    fork = box.request("POST", "/fork").raise_for_status().json()["id"]
    result = box.http.post(f"/v1/sessions/{fork}/tools/bash", json={"command": "md5sum /opt/a/b/f"}).json()
    box.http.delete(f"/v1/sessions/{fork}")
    assert result["output"] == box.sh("md5sum /opt/a/b/f")


def test_a_root_session_that_ruins_its_accounts_wakes(docker_server, open_box):
    box = open_box(docker_server, user="root")
    box.sh(f"{WRITE}; echo x > /etc/passwd; rm /etc/group")
    stop(box)
    assert box.sh(f"{READ}; head -1 /etc/passwd").startswith(f"{KEPT}x\n")


@pytest.mark.parametrize("megabytes", [20, 40], ids=["on a volume", "in the layer"])
def test_the_images_own_files_do_not_count(docker_server, open_box, megabytes):
    fill = f"RUN mkdir /workspace && head -c {megabytes << 20} /dev/urandom > /workspace/big"
    box = open_box(docker_server, image=derived_image([fill], base=busybox_image()), limits={"disk_mb": 16})
    box.sh("head -c 2097152 /dev/urandom > own; dd if=/dev/zero of=/tmp/sparse bs=1M seek=12 count=0")
    assert box.request("GET", "/resources").json()["disk_bytes"] >> 20 == 2
    assert ("/workspace" in box.sh("cut -d' ' -f2 /proc/mounts")) == (megabytes == 20)
    taken = box.request("POST", "/snapshots").raise_for_status().json()
    box.http.delete(f"/v1/snapshots/{taken['id']}").raise_for_status()
    assert taken["size_bytes"] >> 20 == 2


def test_the_stores_helper_outlasts_the_service_while_there_are_files_and_is_replaced(own_server):
    server = own_server("docker")
    box = server.session()
    box.sh(WRITE)
    [first] = helpers(server.instance)
    engine().api.remove_container(first["Id"], force=True)
    assert box.request("POST", "/fork").status_code == 201
    server.stop()

    # A prune takes only what is not running, and the volumes that nothing has.
    for container in server.containers():
        engine().api.remove_container(container["Id"], force=True, v=True)
    assert [it["State"] for it in helpers(server.instance)] == ["running"]
    filters = {"label": f"toolbay.store={server.instance}"}
    dangling = engine().api.volumes(filters={"dangling": "true"})["Volumes"] or ()
    assert f"toolbay-{server.instance}-files" not in {volume["Name"] for volume in dangling}
    server.start()
    assert box.sh(READ).startswith(KEPT)

    for session in server.http.get("/v1/sessions").json()["items"]:
        server.http.delete(f"/v1/sessions/{session['id']}").raise_for_status()
    server.stop()
    if not server.settings.get("database_url"):
        assert (helpers(server.instance), engine().api.volumes(filters=filters)["Volumes"] or []) == ([], [])


def test_under_a_runtime_that_forgets_the_layer_a_session_is_kept_or_refused(own_server):
    # What is written to a tmpfs is lost at each stop, as everything is under gVisor's own overlay.
    change = """
from toolbay.backends.docker import configuration, programs
configuration.is_native, as_user = lambda runtime: False, programs.Programs.as_user
def forgetful(self, program, *rest):
    body = as_user(self, program, *rest)
    body["HostConfig"]["Mounts"] += configuration.empty_mounts(["/tmp"] * program.startswith("trials"))
    return body
programs.Programs.as_user = forgetful
"""
    server = own_server("docker", command=toolbay_after(change))
    assert "--overlay2=none" in server.log()
    response = server.http.post("/v1/sessions", json={"user": "root"})
    assert (refusal(response), "--overlay2=none" in response.text) == ((422, "invalid_request"), True)
    box = server.session()
    box.sh(WRITE)
    stop(box)
    assert box.sh(READ).startswith(KEPT)


@pytest.mark.parametrize("enforces", [False, True])
def test_a_hard_disk_limit_is_claimed_only_if_a_write_is_refused_and_then_covers_all_files(
    own_server, enforces
):
    # The engine takes the option, and a small tmpfs stands in for a quota that is enforced.
    change = f"""
from toolbay.backends.docker import abilities, containers
abilities._QUOTA_DRIVERS, create = ["{engine().api.info()["Driver"]}"], containers.Containers.create
def limited(self, key, body):
    if body["HostConfig"].pop("StorageOpt", None) == dict(size="16M") and {enforces}:
        body["HostConfig"]["Tmpfs"] = {{"/tmp": "size=16m"}}
    return create(self, key, body)
containers.Containers.create = limited
"""
    server = own_server("docker", command=toolbay_after(change))
    assert ("hard_disk_limit" in server.http.get("/readyz").json()["capabilities"]) == enforces
    box = server.session(image=busybox_image(), user="1000")
    box.sh(WRITE)
    assert ("/workspace" not in box.sh("cut -d' ' -f2 /proc/mounts")) == enforces
    fork = box.request("POST", "/fork").raise_for_status().json()["id"]
    assert box.http.post(f"/v1/sessions/{fork}/tools/bash", json={"command": READ}).json()["output"] == KEPT
