"""What a sandbox's pod may do, and what it leaves on its node."""

import secrets
import subprocess
from pathlib import Path

import pytest

from tests.cluster import images
from tests.cluster.access import SETTINGS, find, kubectl, pod_of, refusal
from tests.support.parts import eventually

MEMORY_LIMIT = "cat /sys/fs/cgroup/memory.max 2>/dev/null || cat /sys/fs/cgroup/memory/memory.limit_in_bytes"


def test_a_sandbox_is_hardened_and_has_no_token(box):
    status = box.sh("grep -E '^(CapBnd|NoNewPrivs|Seccomp):' /proc/self/status").split()
    assert status == ["CapBnd:", "0000000000000000", "NoNewPrivs:", "1", "Seccomp:", "2"]
    assert "secrets" not in box.sh("cat /proc/self/mountinfo")


def test_no_command_ends_the_channel(box):
    before = pod_of(box)["metadata"]["uid"]
    box.call("bash", command="kill -9 -1")
    assert box.sh("echo here").strip() == "here"
    assert pod_of(box)["metadata"]["uid"] == before


def test_what_crosses_the_channel_stays_out_of_the_nodes_logs(box):
    text = secrets.token_hex(16)
    assert text in box.sh(f"echo {text}")
    logs = list(Path("/var/log/pods").glob(f"*{pod_of(box)['metadata']['uid']}/*/*.log"))
    assert len(logs) == 4
    assert not any(text.encode() in log.read_bytes() for log in logs)


def test_a_pooled_pod_is_resized_in_place_and_keeps_its_limits_over_a_stop(own_server, open_box):
    server = own_server("kubernetes", pool_size=1)
    eventually(server.pooled, patience_s=120)
    (pooled,) = find("pods", f"toolbay.instance={server.instance},toolbay.sandbox")
    box = open_box(server, limits={"memory_mb": 300, "cpus": 0.5})
    assert pooled["metadata"]["uid"] in box.sh("cat /proc/self/mountinfo")
    assert box.sh(MEMORY_LIMIT).strip() == str(300 << 20)
    box.request("POST", "/stop").raise_for_status()
    assert str(300 << 20) in box.sh(MEMORY_LIMIT)


def test_a_session_that_needs_more_disk_than_the_pool_has_starts_cold(own_server, open_box):
    server = own_server("kubernetes", pool_size=1)
    eventually(server.pooled, patience_s=120)
    box = open_box(server, limits={"disk_mb": 20000})
    (claim,) = find("persistentvolumeclaims", f"toolbay.session={box.id}")
    assert claim["spec"]["resources"]["requests"]["storage"] == "20001Mi"


def test_a_session_past_its_disk_limit_is_stopped_though_it_hides_its_files(own_server, open_box):
    server = own_server("kubernetes", disk={"interval_s": 0.5, "rescan_interval_s": 1})
    box = open_box(server, limits={"disk_mb": 64})
    box.call("bash", command="mkdir d; for n in 1 2 3; do head -c 30M /dev/zero > d/$n; done; chmod 0 d")
    eventually(lambda: box.request("GET").json()["state"] == "stopped", patience_s=120)
    assert "Disk full" in box.sh("chmod 700 d; rm -r d")


def test_a_session_whose_claim_was_deleted_is_lost(box):
    box.request("POST", "/stop").raise_for_status()
    kubectl("delete", "persistentvolumeclaims", f"--selector=toolbay.session={box.id}")
    assert box.request("POST", "/start").is_error
    assert box.request("GET").json()["state"] == "lost"


def test_what_the_back_end_cant_do_is_declared_and_refused(server):
    assert server.http.get("/readyz").json()["capabilities"] == [
        "images",
        "limits",
        "outlives_service",
        "snapshots",
        "users",
    ]
    assert refusal(server, limits={"pids": 64})[1] == "unsupported"
    assert refusal(server, network={"mode": "bridge"})[1] == "unsupported"


def test_the_service_does_not_start_in_a_namespace_with_no_policy(own_server):
    namespace = f"open-{secrets.token_hex(4)}"
    kubectl("create", "namespace", namespace)
    binding = ["--clusterrole=view", "--serviceaccount=toolbay:toolbay", f"--namespace={namespace}"]
    kubectl("create", "rolebinding", "toolbay", *binding)
    with pytest.raises(AssertionError, match="has no NetworkPolicy"):
        own_server("kubernetes", kubernetes=SETTINGS | {"namespace": namespace})


@pytest.mark.parametrize(
    "question",
    [
        "get secrets -n toolbay-sandboxes",
        "create pods -n toolbay",
        "list nodes",
        "patch pods -n toolbay-sandboxes",
    ],
)
def test_the_shipped_role_stops_at_its_sandboxes(question):
    asked = subprocess.run(["kubectl", "auth", "can-i", *question.split()], capture_output=True, text=True)
    assert asked.stdout.strip() == "no"


def test_the_cluster_accepts_the_shipped_manifests_without_a_warning():
    manifests = kubectl("kustomize", images.ROOT / "deploy/kubernetes")
    options = ["--dry-run=server", "--warnings-as-errors", "--namespace=", "--filename=-"]
    assert "deployment.apps/toolbay created" in kubectl("apply", *options, stdin=manifests)
