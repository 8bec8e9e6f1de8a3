"""Starts a cluster, runs tests beside it, and removes it.

[PYTEST ARGUMENTS]  the contract suite, the tests of tools, snapshots and orphans, and this folder's,
                    or the paths that are given
--quick             the contract suite alone
--run COMMAND...    anything else, such as a shell

Everything runs in network, mount and PID namespaces of its own. When the first process there ends, the
kernel ends the others, and the mounts and interfaces go with them.
"""

import json
import os
import secrets
import signal
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from tests.cluster import images
from tests.support.cgroups import own_cgroup
from tests.support.images import default_image, save
from tests.support.parts import engine

TOOLS = images.ROOT / ".tools"
_CONTRACT = "tests/service/backends/test_contract.py"
_QUICK = [_CONTRACT]
_SHARED = ["tests/service/sessions/snapshots", "tests/service/sessions/test_orphans.py"]
_ALL = [_CONTRACT, "tests/cluster", "tests/agent/tools", *_SHARED]


def choose_command(arguments):
    if arguments[:1] == ["--run"]:
        return arguments[1:]
    paths = _QUICK if "--quick" in arguments else _ALL
    if any(word.startswith("tests/") for word in arguments):
        paths = []
    # A test mostly waits for the kubelet, so there are more workers than cores.
    options = ["--backend=kubernetes", "--store=postgres", "--numprocesses=4", "--dist=worksteal"]
    return [
        sys.executable,
        "-m",
        "pytest",
        *options,
        *paths,
        *(word for word in arguments if word != "--quick"),
    ]


def prepare():
    """Returns each image's name in Docker and its archive, by its name on the node."""
    try:
        engine().ping()
    except Exception as error:
        sys.exit(f"The test cluster's images are built with Docker, and no engine answers: {error}")
    (directory := TOOLS / "cluster-images").mkdir(parents=True, exist_ok=True)
    with ThreadPoolExecutor() as threads:
        installing = threads.submit(subprocess.run, images.ROOT / "scripts/prepare-cluster.sh")
        largest = threads.submit(save, default_image(), directory)
        built = images.build()
        largest.result()
        saved = {name: (known_as, str(save(known_as, directory))) for name, known_as in built.items()}
    if installing.result().returncode:
        sys.exit(1)
    for stale in {*directory.iterdir()} - {Path(archive) for _, archive in saved.values()}:
        stale.unlink()
    return saved


def run(command, saved):
    name = f"toolbay-test-{secrets.token_hex(4)}"
    with tempfile.TemporaryDirectory(prefix=f"{name}-") as scratch, own_cgroup(name):
        plan = json.dumps({"scratch": scratch, "cgroup": name, "images": saved, "command": command})
        isolation = ["--net", "--mount", "--pid", "--fork", "--mount-proc", "--kill-child"]
        tied = ["setpriv", "--pdeathsig", "KILL"]
        node = subprocess.Popen(
            [*tied, "unshare", *isolation, sys.executable, "-m", "tests.cluster.node", plan],
            env=os.environ | {"PATH": f"{TOOLS}/cluster/bin:{os.environ['PATH']}:/usr/sbin:/sbin"},
        )
        # From here on no signal interrupts the clean-up.
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            signal.signal(number, lambda *_: node.kill())
        return 130 if node.wait() < 0 else node.returncode


if __name__ == "__main__":
    if sys.platform != "linux" or os.geteuid():
        sys.exit("The test cluster needs Linux and root, since a kubelet does.")
    sys.exit(run(choose_command(sys.argv[1:]), prepare()))
