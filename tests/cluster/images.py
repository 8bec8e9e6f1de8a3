"""The images that the node gets. Docker builds them, and is out of reach once the cluster runs."""

import subprocess
from pathlib import Path

from tests.cluster import access
from tests.support import images

ROOT = Path(__file__).parents[2]

DEFAULT = access.DEFAULT_IMAGE
KIT = access.SETTINGS["kit_image"]
PAUSE = "example.com/toolbay/pause:test"
BUSYBOX = "example.com/toolbay/busybox:test"
FURNISHED = "example.com/toolbay/furnished:test"
"""BusyBox with a project in /app, and a user by name."""
PRELOADING = "example.com/toolbay/preloading:test"
"""BusyBox with variables that are not for the agent."""

_FURNISHINGS = [
    "RUN mkdir -p /etc /app/src /home/ann && echo ann:x:1234:4321::/home/ann:/bin/sh > /etc/passwd"
    " && echo hello > /app/src/a && ln /app/src/a /app/hard && ln -s src/a /app/soft"
    " && echo rc > /home/ann/.rc"
    " && chown -R 1234:4321 /app/src /home/ann && chmod 640 /app/src/a && touch -d 2001-02-03 /app/src/a",
    'ENTRYPOINT ["false"]',
]


def build():
    """Docker's name for each image, by the name that it gets on the node."""
    default, busybox = images.default_image(), images.busybox_image()
    kit = "toolbay-test:kit"
    dockerfile = ["--file", "deploy/kubernetes/kit.Dockerfile", "--build-arg", f"BASE={default}"]
    subprocess.run(
        ["docker", "build", "--quiet", "--force-rm", "--tag", kit, *dockerfile, "."],
        cwd=ROOT,
        check=True,
        stdout=subprocess.DEVNULL,
    )
    return {
        DEFAULT: default,
        KIT: kit,
        BUSYBOX: busybox,
        PAUSE: images.derived_image(['CMD ["sleep", "2147483647"]'], base=busybox),
        PRELOADING: images.derived_image(
            ['ENV LD_PRELOAD=/missing.so LD_ODD="a\\"b" COLOUR=green'], base=busybox
        ),
        FURNISHED: images.derived_image(_FURNISHINGS, base=busybox),
    }
