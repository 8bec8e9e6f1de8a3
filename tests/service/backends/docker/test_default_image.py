import asyncio
import os

import pytest

from tests.service.backends.driving import new_id
from tests.support.images import archive, busybox_image, derived_image
from tests.support.parts import engine
from tests.support.server import free_port
from toolbay.backends.docker import bootstrap
from toolbay.backends.docker.default_image import DefaultImage
from toolbay.backends.docker.lease import lease
from toolbay.backends.errors import BackendUnavailable

pytestmark = pytest.mark.anyio


@pytest.fixture
def absent_base():
    return f"127.0.0.1:{free_port()}/{new_id()}"


@pytest.mark.e2e
async def test_the_default_image_has_what_a_coding_agent_reaches_for(docker):
    agent = await docker.start()
    await agent.sh("set -e; for p in git curl make rg ps less; do command -v $p; done")
    await agent.sh("test -s /etc/ssl/certs/ca-certificates.crt")
    await agent.sh("echo 'int main(void) { return 0; }' > m.c && make m && ./m")
    await agent.sh("python -c 'import ensurepip, sys, venv; sys.exit(sys.version_info < (3, 11))'")
    setup = "from setuptools import setup; setup(name='hi', version='1', scripts=['hi'])"
    await agent.sh(f"mkdir p && echo \"{setup}\" > p/setup.py && printf '#!/bin/sh\\necho installed' > p/hi")
    await agent.sh("pip install --no-index --no-build-isolation ./p")
    assert await agent.sh("hi") == "installed"


@pytest.mark.e2e
async def test_with_no_registry_services_that_start_at_once_bootstrap_and_build_once(
    own_engine, absent_base, tmp_path, monkeypatch
):
    (tmp_path / "root.tar").write_bytes(archive({"note": new_id().encode()}))
    tool = tmp_path / "mmdebstrap"
    tool.write_text(f'#!/bin/sh\necho "$3" >> {tmp_path}/runs\ncp {tmp_path}/root.tar "$4"\n')
    tool.chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    monkeypatch.setattr(bootstrap, "SUITE", suite := new_id())
    monkeypatch.setattr(DefaultImage, "_dockerfile", b"ARG BASE\nFROM ${BASE}\nUSER 5\n")

    lines = []
    images = [DefaultImage(own_engine, None, absent_base) for _ in range(3)]
    built = await asyncio.gather(*(image.ensure(lines.append) for image in images))
    engine().api.remove_image(images[0].name)
    engine().api.remove_image(f"toolbay-base:{suite}-{built[0]['Architecture']}")
    assert len({image["Id"] for image in built}) == 1
    assert (tmp_path / "runs").read_text().split() == [suite]
    assert sum(line.lower().startswith("step 1/") for line in lines) == 1


@pytest.mark.e2e
async def test_a_base_that_the_operator_chose_is_never_replaced(own_engine, absent_base):
    with pytest.raises(BackendUnavailable, match=f"docker.base_image.*{absent_base}"):
        await DefaultImage(own_engine, absent_base).ensure(print)


@pytest.mark.e2e
async def test_a_failed_build_shows_the_end_of_its_log(own_engine):
    base = derived_image(["RUN echo root:x:0:0::/:/bin/sh > /etc/passwd"], base=busybox_image())
    with pytest.raises(BackendUnavailable, match="apt-get: not found"):
        await DefaultImage(own_engine, base).ensure(print)


@pytest.mark.e2e
async def test_a_lease_is_kept_by_a_live_holder_and_taken_from_a_dead_one(own_engine):
    name = f"toolbay-test-{new_id()}"
    engine().api.create_volume(name, labels={"toolbay.lease": "dead"})
    events = []

    async def hold(expiry_s, hold_s):
        async with lease(own_engine, name, lambda: events.append("wait"), expiry_s):
            events.append("in")
            await asyncio.sleep(hold_s)
            events.append("out")

    await hold(0.2, 0)
    assert events == ["wait", "in", "out"]
    events.clear()
    first = asyncio.create_task(hold(0.5, 3))
    while not events:  # noqa: ASYNC110
        await asyncio.sleep(0.01)
    await asyncio.gather(first, hold(2, 0))
    assert events == ["in", "wait", "out", "in", "out"]
    assert not engine().api.volumes({"name": name})["Volumes"]


def test_without_a_tool_or_the_right_to_install_one_the_error_gives_the_command(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(BackendUnavailable, match=r"sudo apt-get install .*mmdebstrap"):
        bootstrap.make_root_archive(tmp_path, "amd64", print)


@pytest.mark.parametrize(
    ("sources", "expected"),
    [
        (
            [
                "http://example.com/vendor/ x main",
                "http://example.com/m/ x main",
                "http://example.com/m/ x-updates main",
            ],
            "http://example.com/m",
        ),
        (
            ["http://example.com/vendor/ x main", "http://example.com/debian/ x main"],
            "http://example.com/debian",
        ),
        (["http://me:secret@example.com/debian/ x main", "file:/srv/debian/ x main"], None),
    ],
)
def test_the_mirror_is_debians_own_and_holds_no_password(sources, expected):
    assert bootstrap.choose_mirror("\n".join(sources), "x") == expected
