"""Snapshots as volume claims, and the pods that fill them."""

import contextlib
import json
import signal
from concurrent.futures import ThreadPoolExecutor

import httpx

from tests.cluster import images
from tests.cluster.access import find, kubectl, pod_of, refusal
from tests.support.box import Box
from tests.support.parts import eventually
from toolbay_agent import layout


def take(box):
    return box.request("POST", "/snapshots").raise_for_status().json()


def selector_of(snapshot):
    return f"toolbay.snapshot={snapshot['id'].removeprefix('snap_')}"


def test_a_snapshot_counts_what_is_beyond_the_seed_and_starts_a_session_with_other_limits(server, open_box):
    box = open_box(server, image=images.FURNISHED, user="ann", workspace="/app")
    box.sh("rm soft; head -c 1048576 /dev/urandom > ~/blob")
    listing = "stat -c '%n %u:%g %a %h %y' src/a hard ~/.rc ~/blob; ls; md5sum ~/blob"
    before, snapshot = box.sh(listing), take(box)
    assert 1 << 20 <= snapshot["size_bytes"] < 2 << 20
    box.delete()

    later = open_box(server, snapshot=snapshot["id"], limits={"disk_mb": 64})
    assert later.sh(listing) == before
    (claim,) = find("persistentvolumeclaims", f"toolbay.session={later.id}")
    assert claim["spec"]["resources"]["requests"]["storage"] == "65Mi"
    variables = {each["name"]: each["value"] for each in pod_of(later)["spec"]["containers"][-1]["env"]}
    storage = layout.Storage(**json.loads(variables[layout.STORAGE_VARIABLE]))
    assert storage.volumes == [layout.STATE_DIR, "/app", "/home/ann", "/tmp"]
    assert storage.offset_bytes < 0

    kubectl("delete", "persistentvolumeclaims", f"--selector={selector_of(snapshot)}")
    assert refusal(server, snapshot=snapshot["id"])[:2] == (409, "snapshot_lost")
    server.http.delete(f"/v1/snapshots/{snapshot['id']}").raise_for_status()


def test_a_claim_as_the_release_made_it_is_forked_after_a_restart(own_server):
    server = own_server("kubernetes")
    box = server.session()
    box.sh("echo kept > note")
    server.stop()
    (claim,) = find("persistentvolumeclaims", f"toolbay.session={box.id}")
    blueprint = json.loads(claim["metadata"]["annotations"]["toolbay.blueprint"])
    del blueprint["workspace"]
    note = f"toolbay.blueprint={json.dumps(blueprint)}"
    kubectl("annotate", "--overwrite", "persistentvolumeclaims", claim["metadata"]["name"], note)
    server.start()

    fork = Box(server.http, box.request("POST", "/fork").raise_for_status().json())
    assert fork.sh("cat note") == "kept\n"


def test_a_crash_during_a_copy_leaves_no_claim_or_pod_and_the_sandbox_thaws_by_itself(own_server):
    server = own_server("kubernetes", lifetimes={"sweep_interval_s": 0.5})
    box, own = server.session(), f"toolbay.instance={server.instance}"
    box.sh("while :; do echo >> ticks; sleep 0.2; done >/dev/null 2>&1 & true")
    name = pod_of(box)["metadata"]["name"]
    with ThreadPoolExecutor() as threads, contextlib.suppress(httpx.TransportError):
        taking = threads.submit(take, box)
        (copier,) = eventually(lambda: find("pods", f"{own},toolbay.errand"), patience_s=120)
        server.stop(signal.SIGKILL)
        taking.result()
    assert pod_of(box)["spec"]["nodeName"] in json.dumps(copier["spec"]["affinity"])

    def ticks():
        return kubectl("exec", name, "--container=sandbox", "--", "wc", "-l", "/workspace/ticks")

    frozen = ticks()
    eventually(lambda: ticks() != frozen, patience_s=120)
    server.start()
    eventually(lambda: len(find("pods,persistentvolumeclaims", own)) == 2, patience_s=120)
    assert server.http.get("/v1/orphans").json()["items"] == []
    assert box.sh("echo here") == "here\n"
