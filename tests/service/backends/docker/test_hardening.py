"""What a sandbox may not do, seen from inside it where that is possible."""

import asyncio

import pytest

from tests.service.backends.driving import listen, new_id, reaches
from tests.support.images import busybox_image
from tests.support.parts import engine, is_podman, need_bridge
from toolbay.backends.docker.configuration import Abilities, limits

pytestmark = [pytest.mark.anyio, pytest.mark.e2e]

# Bits 0, 1, 3, 5, 6 and 7: chown, dac_override, fowner, kill, setgid and setuid.
ROOT_CAPABILITY_MASK = 0xEB


async def status_of(agent):
    lines = (await agent.sh("cat /proc/self/status")).splitlines()
    return {name: value.strip() for name, _, value in (line.partition(":") for line in lines)}


async def test_a_default_sandbox_has_no_privilege_port_log_or_host_path(docker):
    agent = await docker.start(cpus=1000)
    status = await status_of(agent)
    assert (status["Uid"].split()[0], int(status["CapBnd"], 16)) == ("1000", 0)
    assert (status["NoNewPrivs"], status["Seccomp"]) == ("1", "2")

    container = docker.inspect(agent.sandbox)
    host = container["HostConfig"]
    store = engine().api.inspect_volume(f"toolbay-{docker.instance}-files")
    subpaths = {it["Target"]: it.get("VolumeOptions", {}).get("Subpath") for it in host.get("Mounts", ())}
    for mount in container["Mounts"]:
        if mount["Type"] == "bind":
            assert mount["Source"].startswith(f"{store['Mountpoint']}/sandboxes/{agent.sandbox}/")
        elif mount["Name"] == store["Name"]:
            assert subpaths[mount["Destination"]].startswith(f"sandboxes/{agent.sandbox}/")
        else:
            assert (mount["Type"], mount["RW"]) == ("volume", False)
    assert (host["LogConfig"]["Type"], host.get("Init", False), host["PortBindings"] or None) == (
        "none",
        False,
        None,
    )
    assert host["Memory"] == host["MemorySwap"] == 512 << 20
    assert (host["NanoCpus"] or host["CpuQuota"] * 10**4) == engine().info()["NCPU"] * 10**9
    expected = {
        "toolbay.instance": docker.instance,
        "toolbay.session": "ses_test",
        "toolbay.sandbox": agent.sandbox,
    }
    assert expected.items() <= container["Config"]["Labels"].items()


async def test_root_can_install_a_package_and_act_as_another_user_and_no_more(docker):
    agent = await docker.start(user="root")
    assert int((await status_of(agent))["CapBnd"], 16) == ROOT_CAPABILITY_MASK
    await agent.sh(
        "set -e; mkdir -p p/DEBIAN p/opt; echo hi > p/opt/hi; chown agent p/opt/hi; "
        "printf 'Package: hi\\nVersion: 1\\nArchitecture: all\\nMaintainer: m\\nDescription: d\\n' "
        "> p/DEBIAN/control; "
        "dpkg-deb --build p hi.deb; apt-get install --yes ./hi.deb"
    )
    assert await agent.sh("stat -c %U /opt/hi .") == "agent\nroot"
    await agent.sh(
        "setpriv --reuid 1000 --regid 1000 --clear-groups sleep 300 & "
        "until pgrep -u 1000 sleep; do :; done; kill $!"
    )
    assert not await agent.succeeds("mknod device c 1 3")


async def test_disk_and_cpu_limits_are_asked_for_only_where_the_host_has_them(docker):
    spec = vars(await docker.spec(disk_mb=100, cpus=0.5))
    able = limits(spec, Abilities(cpus=4, limits_cpus=True, limits_disk=True))
    unable = limits(spec, Abilities(cpus=4, limits_cpus=False, limits_disk=False))
    assert (able["StorageOpt"], able["NanoCpus"]) == ({"size": "100M"}, 500_000_000)
    assert not {"StorageOpt", "NanoCpus"} & unable.keys()


async def test_it_is_the_bridge_that_keeps_sandboxes_apart(docker):
    need_bridge()
    listener, other = await asyncio.gather(docker.start(network="bridge"), docker.start(network="bridge"))
    assert not await reaches(other, await listen(listener))
    assert await other.sh("grep -vc ' lo$' /proc/net/if_inet6 2>/dev/null || true") in ("0", "")

    ordinary = engine().api.create_network(f"toolbay-control-{docker.instance}", internal=True)["Id"]
    try:
        for agent in (listener, other):
            engine().api.connect_container_to_network(docker.inspect(agent.sandbox)["Id"], ordinary)
        networks = docker.inspect(listener.sandbox)["NetworkSettings"]["Networks"]
        assert await reaches(other, networks[f"toolbay-control-{docker.instance}"]["IPAddress"])
    finally:
        await docker.clear()
        engine().api.remove_network(ordinary)


async def test_a_stopped_sandbox_outlives_a_prune_of_its_network_and_the_network_goes_at_the_end(drive):
    need_bridge()
    async with drive("docker") as driver:
        own = {"label": f"toolbay.instance={driver.instance}"}
        ran, never_ran = (await driver.start(network="bridge")).sandbox, await driver.create(network="bridge")
        await driver.backend.stop(ran)
        assert engine().api.prune_networks(own)["NetworksDeleted"]
        for sandbox in (ran, never_ran):
            assert await (await driver.connect(sandbox)).sh("hostname -I")
    assert engine().api.networks(filters=own) == []


async def test_a_stopped_sandboxs_layer_is_copied_after_a_prune_of_its_network(drive):
    need_bridge()
    async with drive("docker") as driver:
        agent, key = await driver.start(busybox_image(), network="bridge", user="0"), new_id()
        await agent.sh("head -c 1048576 /dev/urandom > /bin/f")
        await driver.backend.stop(agent.sandbox)
        assert engine().api.prune_networks({"label": f"toolbay.instance={driver.instance}"})[
            "NetworksDeleted"
        ]
        assert await driver.backend.snapshot(agent.sandbox, key, syncs=True) >> 20 == 1
        await driver.backend.remove_snapshot(key)


async def test_a_paused_sandbox_is_woken_by_a_connection(docker):
    first = await docker.start()
    first.channel.close()
    engine().api.pause(docker.inspect(first.sandbox)["Id"])
    assert ((await docker.connect(first.sandbox)).channel.boot_id == first.channel.boot_id) != is_podman()
