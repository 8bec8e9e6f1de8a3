"""How each engine is configured and started."""

import json
import resource
import shlex
import shutil
from pathlib import Path

ROOT = Path(__file__).parents[2]
PACKAGES = {"overlay2": "docker", "containerd": "docker", "podman": "podman"}
"""What scripts/prepare-engines.sh installs, by engine."""

# These mounts hide the machine's own engine, and take what an engine writes outside its data directory.
_ISOLATE = """
for path in /run /var/lib /dev/shm; do mount --no-mtab -t tmpfs tmpfs $path; done
mount --make-rshared /
ip link set lo up
"""
_CONTAINERD = """
version = 3
root = "{scratch}/containerd"
imports = []
disabled_plugins = ["io.containerd.grpc.v1.cri", "io.containerd.internal.v1.opt", "io.containerd.nri.v1.nri"]
"""
_PODMAN = """
[containers]
seccomp_profile = "{prefix}/share/containers/seccomp.json"
# Podman would ask for more than a root without CAP_SYS_RESOURCE may have.
default_ulimits = ["nofile={files}:{files}", "nproc={processes}:{processes}"]
[engine]
# crun refuses a host that mounts both versions of cgroups.
runtime = "{prefix}/bin/runc"
conmon_path = ["{prefix}/bin/conmon"]
helper_binaries_dir = ["{prefix}/lib/podman"]
cgroup_manager = "cgroupfs"
events_logger = "file"
image_copy_tmp_dir = "{scratch}"
[network]
network_config_dir = "{scratch}/networks"
"""
# Docker has the same default.
_REGISTRIES = '[[registry]]\nlocation = "127.0.0.1"\ninsecure = true\n'


def command(name, scratch, socket):
    """Write the engine's configuration into `scratch`, and return the command that runs it.

    Never drop the network namespace: a dockerd with no bridge removes the `docker0` that it finds.
    """
    prefix = (ROOT / ".tools/engines" / PACKAGES[name]).resolve()
    start = _podman(prefix, scratch, socket) if name == "podman" else _docker(name, scratch, socket)
    search_path = f"export PATH={shlex.quote(f'{prefix}/bin')}:$PATH:/usr/sbin:/sbin"
    return ["unshare", "--net", "--mount", "sh", "-ec", search_path + _ISOLATE + start]


def _docker(name, scratch, socket):
    uses_containerd_store = name == "containerd"
    settings = {
        "hosts": [f"unix://{socket}"],
        "data-root": f"{scratch}/data",
        "containerd": "/run/containerd/containerd.sock",
        "features": {"containerd-snapshotter": uses_containerd_store},
        "storage-driver": "overlayfs" if uses_containerd_store else "overlay2",
        "cgroup-parent": f"/{scratch.name}",
        "exec-opts": ["native.cgroupdriver=cgroupfs"],
        "bridge": "none",
        **dict.fromkeys(("iptables", "ip6tables", "ip-forward", "ip-masq"), False),
    }
    return f"""
containerd --config {_write(scratch / "containerd.toml", _CONTAINERD.format(scratch=scratch))} &
until [ -S {settings["containerd"]} ]; do kill -0 $!; sleep 0.05; done
exec dockerd --config-file {_write(scratch / "daemon.json", json.dumps(settings))}
"""


def _podman(prefix, scratch, socket):
    storage = ["--root", f"{scratch}/data", "--runroot", "/run/containers", "--storage-driver", "overlay"]
    # The service reads these two from the home directory, and no variable names another place.
    (own := scratch / ".config/containers").mkdir(parents=True)
    shutil.copy(prefix / "etc/containers/policy.json", own)
    (own / "registries.conf").write_text(_REGISTRIES)
    files, processes = (
        resource.getrlimit(kind)[1] for kind in (resource.RLIMIT_NOFILE, resource.RLIMIT_NPROC)
    )
    settings = _PODMAN.format(prefix=prefix, scratch=scratch, files=files, processes=processes)
    return f"""
export HOME={shlex.quote(str(scratch))}
export CONTAINERS_CONF={_write(scratch / "containers.conf", settings)}
exec {shlex.join(["podman", *storage, "system", "service", "--time", "0", f"unix://{socket}"])}
"""


def _write(path, content):
    path.write_text(content)
    return shlex.quote(str(path))
