"""Any image works unmodified."""

import io
import json

import pytest

from tests.support.images import (
    archive,
    busybox_image,
    debian_image,
    derived_image,
    scratch_image,
    tiny_image,
)
from tests.support.parts import engine, is_podman
from tests.support.store import entries
from toolbay.backends.errors import ImageUnavailable, SpecRefused
from toolbay_agent import layout

pytestmark = [pytest.mark.anyio, pytest.mark.e2e]

WRITE_EVERYWHERE = f": >./a && : >~/a && : >/tmp/a && : >{layout.STATE_DIR}/a && echo written"


def on_busybox(*lines):
    return derived_image(lines, base=busybox_image())


async def test_an_image_with_no_program_at_all_runs_commands_in_the_kits_bash(docker):
    agent = await docker.start(scratch_image())
    assert await agent.sh(WRITE_EVERYWHERE) == "written"
    assert (
        await agent.sh("bash -c 'echo $0 ${BASH_VERSION:+nested} \"$1\"' zero 'a  b'") == "zero nested a  b"
    )


async def test_a_script_finds_bash_through_env_in_an_image_without_one(docker):
    agent = await docker.start(busybox_image())
    await agent.sh("printf '#!/bin/env bash\\na=(x y); echo ${a[1]}\\n' > script; chmod +x script")
    assert await agent.sh("./script") == "y"


async def test_what_an_image_says_about_its_own_process_is_overridden(docker):
    image = on_busybox(
        "RUN mkdir -m 700 /private",
        "WORKDIR /private",
        "USER 1234",
        'ENTRYPOINT ["/bin/false"]',
        'CMD ["x"]',
        'HEALTHCHECK --interval=1s CMD ["/bin/false"]',
        "STOPSIGNAL SIGWINCH",
    )
    agent = await docker.start(image)
    assert await agent.sh("id -u; pwd") == "1234\n/workspace"
    assert await agent.sh(WRITE_EVERYWHERE) == "written"
    assert (await agent.sh("tr '\\0' ' ' < /proc/1/cmdline")).endswith("__main__.py")
    assert "Health" not in docker.inspect(agent.sandbox)["State"]


@pytest.mark.parametrize(
    ("lines", "user", "expected"),
    [
        (["USER dev"], None, "700:701 /data/dev"),
        (["USER 700"], None, "700:701 /data/dev"),
        (["USER 1234"], "dev:55", "700:55 /data/dev"),
        (["USER nobody"], None, "65534:65534 /home/toolbay"),
        (["USER dev", "ENV HOME=/etc"], None, "700:701 /home/toolbay"),
        (["RUN touch /home", "USER 1234"], None, "1234:0 /.toolbay/home"),
        (["USER dev"], "0", "0:0 /root"),
    ],
)
async def test_every_kind_of_user_has_a_home_that_it_can_write_in(docker, lines, user, expected):
    users = "dev:x:700:701::/data/dev:/bin/sh\\nnobody:x:65534:65534::/nonexistent:/bin/false\\n"
    agent = await docker.start(on_busybox(f"RUN printf '{users}' > /etc/passwd", *lines), user=user)
    assert await agent.sh("echo $(id -u):$(id -g) $HOME") == expected
    assert await agent.sh(WRITE_EVERYWHERE) == "written"


@pytest.mark.parametrize("user", ["ghost", "0:ghosts", "99999999999"])
async def test_an_unknown_user_is_refused_and_leaves_no_container(docker, user):
    with pytest.raises(SpecRefused, match=f"no user '{user}'"):
        await docker.create(user=user)
    assert docker.containers() == []


async def test_a_workspace_with_files_keeps_them_and_becomes_writable(docker):
    agent = await docker.start(
        on_busybox("RUN mkdir -p /opt/app && echo old > /opt/app/f"), user="9", workspace="/opt/app"
    )
    assert await agent.sh("touch new; cat f; stat -c %u . f /opt") == "old\n9\n0\n0"


@pytest.mark.parametrize("target", ["/data", "../data/not/yet"])
async def test_a_workspace_that_is_a_link_stays_one(docker, target):
    agent = await docker.start(on_busybox(f"RUN mkdir /data && ln -s {target} /workspace", "USER 1234"))
    assert await agent.sh("touch /workspace/a; readlink /workspace") == target


@pytest.mark.parametrize("workspace", ["/tmp", "/tmp/x/y", "/home/toolbay", "/home/toolbay/x/y", "/w \u00e9"])
async def test_a_workspace_may_overlap_the_other_directories(docker, workspace):
    agent = await docker.start(busybox_image(), user="1234", workspace=workspace)
    assert await agent.sh(WRITE_EVERYWHERE) == "written"
    assert await agent.sh("stat -c %a:%u /tmp /home") == "1777:0\n755:0"


@pytest.mark.parametrize(
    ("workspace", "reason"),
    [
        ("/", "belongs to the system"),
        ("/usr", "belongs to the system"),
        ("/bin", "/usr/bin, which belongs to the system"),
        ("/root/project", "can't reach"),
        ("/etc/passwd/below", "can't reach"),
        ("/dev/fd/x", "reserved"),
    ],
)
async def test_a_workspace_that_would_take_over_the_system_is_refused(docker, workspace, reason):
    with pytest.raises(SpecRefused, match=reason):
        await docker.create(workspace=workspace)


async def test_root_may_work_in_the_root_directory(docker):
    agent = await docker.start(debian_image(), workspace="/")
    assert await agent.sh("touch a; stat -c %a:%u /") == ("555:0" if is_podman() else "755:0")


async def test_an_images_volumes_are_writable_and_go_with_the_sandbox(docker):
    agent = await docker.start(
        on_busybox("RUN mkdir /workspace && echo old > /workspace/f", "VOLUME /workspace /tmp", "USER 1234")
    )
    assert await agent.sh(f"cat f; {WRITE_EVERYWHERE}") == "old\nwritten"
    own = f"sandboxes/{agent.sandbox}"
    assert own in entries(docker.instance)
    volumes = {mount.get("Name") for mount in docker.inspect(agent.sandbox)["Mounts"] if mount["RW"]}
    assert volumes <= {None, f"toolbay-{docker.instance}-files"}
    await docker.backend.remove(agent.sandbox)
    assert own not in entries(docker.instance)


async def test_a_read_only_root_leaves_the_sessions_directories_writable_and_lasting(drive):
    image = on_busybox(
        "RUN mkdir -m 777 /open /workspace && chmod 755 /workspace && echo old > /workspace/f", "USER 1234"
    )
    async with drive("docker", read_only_root=True) as driver:
        agent = await driver.start(image)
        assert await agent.sh(f"cat f; {WRITE_EVERYWHERE}") == "old\nwritten"
        assert not await agent.succeeds("touch /open/a")
        await driver.backend.stop(agent.sandbox)
        assert await (await driver.connect(agent.sandbox)).succeeds("ls ./a ~/a /tmp/a")
        assert await (await driver.start()).sh(WRITE_EVERYWHERE) == "written"
        assert len(driver.containers()) == 2
        with pytest.raises(SpecRefused, match="read-only"):
            await driver.create(user="0", workspace="/")


async def test_commands_get_the_images_variables_and_none_of_the_agents(docker):
    image = derived_image(["ENV PATH=/opt/t/bin:/usr/bin:/bin GREETING='a b=c'"], base=debian_image())
    agent = await docker.start(image)
    variables = dict(line.split("=", 1) for line in (await agent.sh("env")).splitlines())
    assert (variables["PATH"], variables["GREETING"]) == ("/opt/t/bin:/usr/bin:/bin", "a b=c")
    assert not [name for name in variables if name.startswith(("LD_", "LC_", "TOOLBAY", "OPENSSL"))]
    assert not [value for value in variables.values() if layout.KIT_DIR in value]


async def test_an_images_loader_settings_reach_commands_and_not_the_agent(docker):
    library = "__attribute__((constructor)) void f(void) { if (getpid() == 1) _exit(9); }"
    image = derived_image(
        [
            "USER root",
            f"RUN echo '{library}' | gcc -shared -fPIC -include unistd.h -o /ends_pid_1.so -x c -",
            "RUN echo /ends_pid_1.so > /etc/ld.so.preload",
            "ENV LD_PRELOAD=/ends_pid_1.so LD_LIBRARY_PATH=/opt/lib OPENSSL_CONF=/own.cnf",
            "ENV PYTHONHOME=/nowhere",
        ]
    )
    agent = await docker.start(image)
    assert (
        await agent.sh("echo $LD_PRELOAD $LD_LIBRARY_PATH $OPENSSL_CONF")
        == "/ends_pid_1.so /opt/lib /own.cnf"
    )
    assert await agent.succeeds("grep ends_pid_1 /proc/self/maps")


async def test_an_image_that_carries_toolbays_labels_is_not_taken_for_a_sandbox(docker):
    marks = f"toolbay.instance={docker.instance} toolbay.sandbox=abc toolbay.session=ses_old"
    image = on_busybox(f"LABEL {marks}")
    bystander = engine().api.create_container(image, "true")
    try:
        pooled = await docker.create(image, session_id=None)
        assert list(await docker.backend.list_sandboxes()) == [pooled]
        assert docker.inspect(pooled)["Config"]["Labels"]["toolbay.session"] == ""
        await docker.backend.remove("abc")
        assert len(docker.containers()) == 2
        await docker.backend.remove(pooled)
    finally:
        engine().api.remove_container(bystander)
        engine().api.remove_image(image)


async def test_an_image_for_another_architecture_is_refused_by_name(docker):
    native = engine().api.version()["Arch"]
    name = load_tiny_image(f"toolbay-test:{docker.instance}", "s390x" if native != "s390x" else "amd64")
    try:
        with pytest.raises(SpecRefused, match=f"is for linux/.* runs linux/{native}"):
            await docker.create(name)
    finally:
        engine().api.remove_image(name)


async def test_an_image_that_was_removed_meanwhile_is_unavailable(docker):
    name = load_tiny_image(f"toolbay-test:{docker.instance}", engine().api.version()["Arch"])
    spec = await docker.spec(name)
    await docker.backend.create("once", spec)
    await docker.backend.remove("once")
    engine().api.remove_image(name)
    with pytest.raises(ImageUnavailable, match="no longer"):
        await docker.backend.create("twice", spec)


def load_tiny_image(name, architecture):
    layer, config = tiny_image(name, architecture)
    manifest = [{"Config": "config.json", "RepoTags": [name], "Layers": ["layer.tar"]}]
    files = {"manifest.json": json.dumps(manifest).encode(), "config.json": config, "layer.tar": layer}
    list(engine().api.load_image(io.BytesIO(archive(files))))
    return name
