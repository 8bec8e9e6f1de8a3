"""Starts a private engine for a block of code, with the machine's images in it."""

import contextlib
import json
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from unittest import mock

from tests.engines.daemons import PACKAGES, ROOT
from tests.support import images, parts, releases

NAMES = tuple(PACKAGES)


@dataclass(frozen=True)
class PrivateEngine:
    host: str
    pid: int
    log: str

    def beside(self, command):
        """Return `command`, run in the engine's network namespace, so that they have the same loopback."""
        return ["nsenter", f"--net=/proc/{self.pid}/ns/net", *command]


def usual_images():
    """A private engine has no network, so it can't build these itself."""
    return [images.default_image(), images.debian_image(), images.busybox_image(), releases.released_image()]


@contextlib.contextmanager
def private_engine(name, image_names=None):
    """Run the engine `name`, and point DOCKER_HOST and `parts.engine()` at it until the block ends.

    It gets the machine's images of those names, or the usual ones. Its data is under TMPDIR.
    """
    if sys.platform != "linux" or os.geteuid():
        sys.exit("The test engines need Linux and root.")
    archives = _prepare(name, image_names)
    with subprocess.Popen(
        [sys.executable, "-m", "tests.engines.supervisor", name],
        cwd=ROOT,
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        start_new_session=True,
    ) as supervisor:
        if not (line := supervisor.stdout.readline()):
            sys.exit(f"The test engine {name} did not come up.")
        started = PrivateEngine(**json.loads(line))
        with _pointing_at(name, started.host):
            for archive in archives:
                subprocess.run(
                    ["docker", "load", "--quiet", "--input", archive], check=True, stdout=subprocess.DEVNULL
                )
            yield started
    assert supervisor.returncode == 0, f"the test engine {name} was not cleaned up"


def _prepare(name, image_names):
    """Install the engine, and return archives of the images."""
    try:
        parts.engine().ping()
    except Exception as error:
        sys.exit(f"The test engines' images are built with Docker, and no engine answers: {error}")
    (directory := ROOT / ".tools/engines/images").mkdir(parents=True, exist_ok=True)
    with ThreadPoolExecutor() as threads:
        installing = threads.submit(subprocess.run, [ROOT / "scripts/prepare-engines.sh", PACKAGES[name]])
        wanted = usual_images() if image_names is None else image_names
        archives = list(threads.map(lambda image: images.save(image, directory), wanted))
    if installing.result().returncode:
        sys.exit(1)
    current = {f"{image.partition(':')[2]}.tar" for image in parts.engine().api.images(quiet=True)}
    for archive in directory.glob("*.tar"):
        if archive.name not in current:
            archive.unlink(missing_ok=True)
    return archives


@contextlib.contextmanager
def _pointing_at(name, host):
    with mock.patch.dict(os.environ, {"DOCKER_HOST": host, parts.ENGINE_VARIABLE: name}):
        for variable in ("DOCKER_CONTEXT", "DOCKER_TLS", "DOCKER_TLS_VERIFY", "DOCKER_CERT_PATH"):
            os.environ.pop(variable, None)
        parts.engine.cache_clear()
        try:
            yield
        finally:
            parts.engine.cache_clear()
