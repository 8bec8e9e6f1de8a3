import asyncio
import contextlib

import pytest

from tests.service.backends.driving import new_id
from tests.support.images import busybox_image, default_image, derived_image, scratch_image
from tests.support.parts import engine
from tests.support.store import helpers
from toolbay.backends.docker import kit
from toolbay_agent import layout

pytestmark = [pytest.mark.anyio, pytest.mark.e2e]


@pytest.fixture
def new_release(monkeypatch):
    """Changes the sources of the next kit, which is therefore this test's own."""
    program, files = kit._read_sources()
    instance = new_id()

    def release(*, runtime=False):
        mark = f"# {new_id()}\n"
        sources = program + mark * runtime, files | {"toolbay_agent/mark.py": mark}
        monkeypatch.setattr(kit, "_read_sources", lambda: sources)
        return instance

    yield release
    for volume in own_volumes(instance):
        engine().api.remove_volume(volume["Name"])


def own_volumes(instance):
    """The copy of /usr is left out: it is the image's, and falls to whichever instance comes first."""
    made = engine().api.volumes({"label": f"toolbay.kit.maker={instance}"})["Volumes"] or []
    return [volume for volume in made if volume["Labels"]["toolbay.kit"] != "usr"]


def usr_volume(driver, agent):
    mounts = driver.inspect(agent.sandbox)["Mounts"]
    return next((mount for mount in mounts if mount["Destination"] == "/usr"), None)


@pytest.fixture
def on_fuse(docker):
    if engine().info()["Driver"] != "fuse-overlayfs":
        pytest.skip("Only on fuse-overlayfs is /usr shared.")


async def test_every_extension_of_the_kits_python_loads_in_an_empty_image_with_bytecode_for_all(docker):
    agent = await docker.start(scratch_image())
    script = f"""
import ctypes, hashlib, importlib, importlib.util, os, pathlib, zlib
kit = pathlib.Path({layout.KIT_DIR!r})
for path in kit.glob("lib/python*/lib-dynload/*.so"):
    importlib.import_module(path.name.partition(".")[0])
print([path for path in kit.rglob("*.py") if not os.path.exists(importlib.util.cache_from_source(path))])
print(hashlib.sha256(b"").hexdigest()[:8], zlib.crc32(b"a"), ctypes.CDLL(None).getuid())
"""
    await agent.call("write", path="check.py", content=script)
    python = " ".join(docker.inspect(agent.sandbox)["Config"]["Entrypoint"][:-1])
    assert await agent.sh(f"{python} -W ignore check.py") == "[]\ne3b0c442 3904355907 0"


async def test_the_agent_keeps_its_asserts_though_the_library_has_no_docstrings(docker):
    agent = await docker.start()
    script = f"""
import json, sys
sys.path.insert(0, "{layout.KIT_DIR}/agent")
from toolbay_agent import wire
try:
    wire._replace_surrogates(UnicodeError())
except AssertionError:
    print(json.__doc__)
"""
    await agent.call("write", path="check.py", content=script)
    python = " ".join(docker.inspect(agent.sandbox)["Config"]["Entrypoint"][:-1])
    assert await agent.sh(f"{python} check.py") == "None"


async def test_a_new_agent_reuses_the_runtime(docker, drive, new_release):
    async with drive("docker", new_release()) as driver:
        assert await (await driver.start()).succeeds(f"test -e {layout.KIT_DIR}/agent/toolbay_agent/mark.py")
        assert [volume["Labels"]["toolbay.kit"] for volume in own_volumes(driver.instance)] == ["agent"]


async def test_a_pruned_kit_is_made_again_and_no_image_can_supply_it(drive, new_release):
    planted = f"{layout.KIT_DIR}/.ready {layout.KIT_DIR}/agent/.ready {layout.KIT_DIR}/planted"
    image = derived_image([f"RUN mkdir -p {layout.KIT_DIR}/agent && touch {planted}"], base=busybox_image())
    async with drive("docker", new_release(runtime=True)) as driver:
        await driver.backend.remove(await driver.create(image))
        volumes = own_volumes(driver.instance)
        assert len(volumes) == 2
        for helper in helpers(driver.instance):
            engine().api.remove_container(helper["Id"], force=True)
        for volume in volumes:
            engine().api.remove_volume(volume["Name"])
        for agent in await asyncio.gather(driver.start(image), driver.start(image)):
            assert not await agent.succeeds(f"test -e {layout.KIT_DIR}/planted")
        assert len(own_volumes(driver.instance)) == 2


async def test_services_that_start_at_once_repair_a_half_made_kit_together(docker, drive, new_release):
    async with drive("docker", new_release()) as first:
        (volume,) = own_volumes(first.instance)
    wreck = ["sh", "-c", "cd /v && rm .ready && echo 'half a (' > toolbay_agent/__main__.py && touch stray"]
    engine().containers.run(
        busybox_image(), wreck, volumes=[f"{volume['Name']}:/v"], network_mode="none", remove=True
    )
    async with contextlib.AsyncExitStack() as stack:
        drivers = await asyncio.gather(*(stack.enter_async_context(drive("docker")) for _ in range(3)))
        assert not await (await drivers[0].start()).succeeds(f"test -e {layout.KIT_DIR}/agent/stray")


async def test_sandboxes_share_a_read_only_usr_that_is_exactly_the_images(docker, on_fuse):
    first, second, root = (
        await docker.start(),
        await docker.start(user="7:0"),
        await docker.start(user="root"),
    )
    assert usr_volume(docker, first)["Name"] == usr_volume(docker, second)["Name"]
    assert not usr_volume(docker, first)["RW"]
    listing = (
        "find /usr -mindepth 1 ! -path /usr/.ready -printf '%p %M %U %G %l' "
        r"\( -type f -printf ' %s %Ts\n' -o -printf '\n' \) | sort | sha256sum"
    )
    assert await first.sh(listing) == await root.sh(listing)
    assert await first.sh("find /usr -writable ! -type l; find /usr ! -uid 0 -o ! -type l -perm /022") == ""


@pytest.mark.parametrize("fields", [{"user": "root"}, {"workspace": "/usr/src/app"}])
async def test_a_sandbox_that_can_write_in_usr_has_its_own(docker, fields):
    writer, other = await docker.start(**fields), await docker.start()
    assert await writer.succeeds("mkdir -p /usr/src/app && touch /usr/src/app/new")
    assert not await other.succeeds("test -e /usr/src/app")


async def test_an_image_that_is_built_on_the_default_one_keeps_its_own_usr(docker):
    lines = ["USER root", "RUN echo own > /usr/mark", "USER agent"]
    agent = await docker.start(derived_image(lines, base=docker.backend.default_image()))
    assert await agent.sh("cat /usr/mark") == "own"


async def test_a_pruned_usr_is_copied_again(drive, on_fuse, monkeypatch):
    image_id, digest, own = engine().images.get(default_image()).id, kit._digest, new_id()
    monkeypatch.setattr(kit, "_digest", lambda *inputs: own if inputs == (image_id,) else digest(*inputs))
    async with drive("docker") as driver:
        (volume,) = engine().api.volumes({"name": own})["Volumes"]
        engine().api.remove_volume(volume["Name"])
        agent = await driver.start()
        assert usr_volume(driver, agent)["Name"] == volume["Name"]
        assert await agent.sh("python3 -c 'print(6 * 7)'") == "42"
    engine().api.remove_volume(volume["Name"])


async def test_a_sweep_takes_no_volume_of_anyone_elses(docker):
    name = engine().api.create_volume(f"toolbay-test-{new_id()}", labels={"toolbay.test": "unused"})["Name"]
    try:
        await docker.backend.prune()
        assert await docker.backend.list_snapshots() == set()
        assert engine().api.inspect_volume(name)["Labels"] == {"toolbay.test": "unused"}
    finally:
        engine().api.remove_volume(name)
