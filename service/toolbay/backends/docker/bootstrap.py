"""Makes a Debian root file system from a package mirror, for an engine that reaches no registry."""

import os
import platform
import shutil
import subprocess
from pathlib import Path

from toolbay.backends.base import Progress
from toolbay.backends.errors import BackendUnavailable

SUITE = "bookworm"

_DEBIAN_ARCHITECTURES = {"386": "i386", "arm": "armhf", "ppc64le": "ppc64el"}
_INSTALL = ["apt-get", "install", "--yes", "--no-install-recommends", "mmdebstrap", "debian-archive-keyring"]
_ERROR_CHARACTERS = 2000


def make_root_archive(directory: Path, architecture: str, progress: Progress) -> Path:
    """Write a tar file into `directory`, which the caller removes. `architecture` is the engine's name."""
    archive = directory / "root.tar"
    architecture = _DEBIAN_ARCHITECTURES.get(architecture, architecture)
    mirror = find_mirror()
    mirrors = [mirror] if mirror else []
    tool = _find_tool(progress)
    progress(f"Bootstrapping Debian {SUITE} with {tool}, which takes about a minute")
    options = ["--variant=minbase", f"--arch={architecture}"]
    if tool == "mmdebstrap":
        _run(tool, *options, SUITE, str(archive), *mirrors)
    else:
        root = str(directory / "root")
        _run(tool, *options, SUITE, root, *mirrors)
        _run("tar", "--create", "--numeric-owner", "--exclude=*.deb", "-f", str(archive), "-C", root, ".")
    return archive


def find_mirror() -> str | None:
    """Find the mirror from which this machine gets Debian itself. None leaves the choice to the tool."""
    if not shutil.which("apt-get") or (system := platform.freedesktop_os_release()).get("ID") != "debian":
        return None
    fields = "$(REPO_URI) $(RELEASE) $(COMPONENT)"
    sources = _run("apt-get", "indextargets", "--no-release-info", "--format", fields)
    return choose_mirror(sources, system.get("VERSION_CODENAME", SUITE))


def choose_mirror(sources: str, codename: str) -> str | None:
    """Pick from lines of `address suite component`."""
    mirrors = [
        address.rstrip("/")
        for address, _, rest in (line.partition(" ") for line in sources.splitlines())
        # The address stays in the image, where every sandbox could read a password in it.
        if rest in (f"{codename} main", "stable main") and address.startswith("http") and "@" not in address
    ]
    # Other vendors' repositories borrow Debian's suite names.
    own = [
        address for address in mirrors if f"{address} {codename}-updates main" in sources.replace("/ ", " ")
    ]
    return next(iter(own or [address for address in mirrors if address.endswith("/debian")]), None)


def _find_tool(progress: Progress) -> str:
    is_root = os.geteuid() == 0
    if shutil.which("mmdebstrap"):
        return "mmdebstrap"
    if is_root and shutil.which("debootstrap"):
        return "debootstrap"
    if not (is_root and shutil.which("apt-get")):
        raise BackendUnavailable(
            "No registry answers, and nothing here can bootstrap a base image. Set docker.base_image to a "
            f"Debian image that the engine has, or run: sudo {' '.join(_INSTALL)} uidmap"
        )
    progress("Installing mmdebstrap")
    _run("apt-get", "update")
    _run(*_INSTALL)
    return "mmdebstrap"


def _run(*argv: str) -> str:
    environment = os.environ | {"DEBIAN_FRONTEND": "noninteractive"}
    done = subprocess.run(
        argv, stdin=subprocess.DEVNULL, capture_output=True, text=True, errors="replace", env=environment
    )
    if done.returncode:
        output = (done.stdout + done.stderr)[-_ERROR_CHARACTERS:].strip()
        raise BackendUnavailable(f"A base image could not be bootstrapped: {argv[0]} failed.\n{output}")
    return done.stdout
