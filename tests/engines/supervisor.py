"""Runs one engine until standard input ends, then removes all that it made.

It is a process of its own so that it cleans up even if its parent is killed. A PID namespace would do
that too, but the process ids that the engine reports would then be wrong outside it.
"""

import contextlib
import ctypes
import json
import os
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import httpx

from tests.engines import daemons
from tests.support.cgroups import hierarchies, own_cgroup

_PATIENCE_S = 120
_PR_SET_CHILD_SUBREAPER = 36


def wait_until_up(api, daemon, log):
    deadline = time.monotonic() + _PATIENCE_S
    while daemon.poll() is None and time.monotonic() < deadline:
        with contextlib.suppress(httpx.TransportError):
            if api.get("/_ping").is_success:
                return
        time.sleep(0.1)
    sys.exit(log.read_text()[-3000:])


def remove_containers(api):
    """Have the engine remove its containers, since no signal ends a paused one."""
    with contextlib.suppress(httpx.HTTPError):
        for container in api.get("/containers/json", params={"all": True}).raise_for_status().json():
            api.post(f"/containers/{container['Id']}/kill")
            api.delete(f"/containers/{container['Id']}", params={"force": True})


def kill_descendants():
    """Kill this process's children, and then their orphans, which a subreaper inherits."""
    while children := [pid for pid in os.listdir("/proc") if pid.isdigit() and _parent(pid) == os.getpid()]:
        for pid in map(int, children):
            os.kill(pid, signal.SIGKILL)
            os.waitpid(pid, os.WNOHANG)
        time.sleep(0.05)


def _parent(pid):
    with contextlib.suppress(OSError):
        return int(Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()[1])


def remove_podman_cgroups():
    """Remove Podman's parent cgroup, unless another Podman uses it. Its name is not configurable."""
    for root in hierarchies():
        for path in ("libpod_parent/conmon", "libpod_parent"):
            with contextlib.suppress(OSError):
                (root / path).rmdir()


def main(name):
    ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))
    with contextlib.ExitStack() as stack:
        scratch = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix=f"toolbay-{name}-")))
        socket, log = scratch / "engine.sock", scratch / "engine.log"
        if name == "podman":
            stack.callback(remove_podman_cgroups)
        else:
            stack.enter_context(own_cgroup(scratch.name))
        stack.callback(kill_descendants)
        with log.open("w") as output:
            daemon = subprocess.Popen(
                daemons.command(name, scratch, socket), stdin=subprocess.DEVNULL, stdout=output, stderr=output
            )
        transport = httpx.HTTPTransport(uds=str(socket))
        api = httpx.Client(base_url="http://engine", transport=transport, timeout=_PATIENCE_S)
        wait_until_up(api, daemon, log)
        stack.callback(remove_containers, api)
        print(json.dumps({"host": f"unix://{socket}", "pid": daemon.pid, "log": str(log)}), flush=True)
        sys.stdin.read()


if __name__ == "__main__":
    main(sys.argv[1])
