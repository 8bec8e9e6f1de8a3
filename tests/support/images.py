"""Images for tests. Each function returns a name, and builds only what the engine does not have yet."""

import asyncio
import functools
import hashlib
import io
import json
import subprocess
import tarfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from tests.support.parts import engine, missing, need_backend, need_program
from toolbay.backends.docker.default_image import DefaultImage
from toolbay.backends.docker.engine import Engine
from toolbay.schemas.settings.backends import DockerSettings


@functools.cache
def default_image():
    async def name(image, progress):
        await image.ensure(progress)
        return image.name

    return _with_default_image(name)


@functools.cache
def debian_image():
    """The bare Debian under the default image: bash and apt, no Python, user root."""
    default_image()
    return _with_default_image(DefaultImage.ensure_base)


@functools.cache
def busybox_image():
    """BusyBox in /bin and nothing else: no bash, libc, /etc/passwd or /tmp."""
    program = need_program("busybox")
    if subprocess.run(["ldd", program], capture_output=True).returncode == 0:
        missing("busybox is not static: install busybox-static")
    lines = ["COPY busybox /bin/busybox", 'RUN ["/bin/busybox", "--install", "-s", "/bin"]', 'CMD ["sh"]']
    return derived_image(lines, base="scratch", files={"busybox": Path(program).read_bytes()})


def large_workspace_image():
    """The default image, with a workspace that is too large to be copied to a volume. One file is root's."""
    fill = "for n in 1 2 3 4 5 6; do mkdir -p d$n/e; echo own $n > d$n/f; echo own > d$n/e/g; done"
    return derived_image(
        [f"RUN {fill}; truncate -s 33M big", "USER root", "RUN echo root > d1/roots", "USER agent"]
    )


def scratch_image():
    """One file, and no program at all."""
    return derived_image(["COPY note /note"], base="scratch", files={"note": b"nothing else is here\n"})


def derived_image(dockerfile_lines, base=None, files=None):
    """`base` (the default image, whose user is not root) with more lines. `files` are there to COPY."""
    need_backend("docker")
    base = base or default_image()
    base_id = base if base == "scratch" else engine().api.inspect_image(base)["Id"]
    dockerfile = "\n".join([f"FROM {base}", *dockerfile_lines, ""])
    context = archive({"Dockerfile": dockerfile.encode()} | (files or {}))
    name = f"toolbay-test:{hashlib.sha256(base_id.encode() + context).hexdigest()[:16]}"
    if not engine().api.images(name):
        events = engine().api.build(
            fileobj=io.BytesIO(context), custom_context=True, tag=name, rm=True, forcerm=True, decode=True
        )
        log = list(events)
        assert not any("error" in event for event in log), log
    return name


def save(name, directory):
    """An archive of the image, written unless an earlier run has left it."""
    archive = directory / f"{engine().api.inspect_image(name)['Id'].partition(':')[2]}.tar"
    if not archive.exists():
        subprocess.run(["docker", "save", "--output", archive, name], check=True)
    return archive


def tiny_image(text, architecture):
    """The layer and the configuration of an image that holds `text` in /note, for loading or serving."""
    layer = archive({"note": text.encode()})
    root = {"type": "layers", "diff_ids": [f"sha256:{hashlib.sha256(layer).hexdigest()}"]}
    return layer, json.dumps(
        {"architecture": architecture, "os": "linux", "config": {}, "rootfs": root}
    ).encode()


def archive(files):
    """A tar of executable files, the same bytes each time."""
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w") as tar:
        for name, content in files.items():
            entry = tarfile.TarInfo(name)
            entry.size, entry.mode = len(content), 0o755
            tar.addfile(entry, io.BytesIO(content))
    return buffer.getvalue()


def _with_default_image(method):
    async def run():
        own_engine = Engine(DockerSettings())
        try:
            return await method(DefaultImage(own_engine, None), print)
        finally:
            own_engine.close()

    need_backend("docker")
    # In a thread, since an async test has a loop running already.
    with ThreadPoolExecutor(1) as thread:
        return thread.submit(asyncio.run, run()).result()
