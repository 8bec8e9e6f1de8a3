"""Finds the engine as the `docker` command would, and says how to reach it."""

import hashlib
import json
import os
import ssl
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import urlsplit

from toolbay.backends.errors import BackendUnavailable
from toolbay.schemas.settings.backends import DockerSettings

_DEFAULT_SOCKETS = ("/var/run/docker.sock", "~/.docker/run/docker.sock", "~/.docker/desktop/docker.sock")
"""The usual socket, which Docker Desktop may not link to, then Desktop's own on macOS and on Linux."""
_PLAIN_PORT = 2375
_TLS_PORT = 2376


@dataclass(frozen=True)
class Tls:
    authority: str | None
    """The file of certificates to trust, in place of the system's."""
    identity: tuple[str, str] | None
    """The files of the client's certificate and key."""

    @classmethod
    def from_directory(cls, directory: Path) -> "Tls":
        authority, certificate, key = (directory / f"{name}.pem" for name in ("ca", "cert", "key"))
        return cls(
            str(authority) if authority.exists() else None,
            (str(certificate), str(key)) if certificate.exists() else None,
        )

    def context(self) -> ssl.SSLContext:
        context = ssl.create_default_context(cafile=self.authority)
        # Python 3.13 turns this on, and it refuses the certificates that Docker's own guide makes.
        context.verify_flags &= ~ssl.VERIFY_X509_STRICT
        if self.identity:
            context.load_cert_chain(*self.identity)
        return context


@dataclass(frozen=True, kw_only=True)
class Endpoint:
    """Either `socket_path`, or `host` and `port`."""

    socket_path: str | None = None
    host: str = "localhost"
    port: int = 0
    tls: Tls | None = None

    @property
    def authority(self) -> str:
        host = f"[{self.host}]" if ":" in self.host else self.host
        return f"{host}:{self.port}" if self.port else host

    @property
    def url(self) -> str:
        return f"unix://{self.socket_path}" if self.socket_path else f"tcp://{self.authority}"


def find_endpoint(settings: DockerSettings, environment: Mapping[str, str] = os.environ) -> Endpoint:
    config_dir = Path(environment.get("DOCKER_CONFIG") or os.path.expanduser("~/.docker"))
    host = settings.host or environment.get("DOCKER_HOST")
    tls_dir = None
    if not host:
        host, tls_dir = _current_context(config_dir, environment)
    elif environment.get("DOCKER_TLS_VERIFY") or environment.get("DOCKER_TLS"):
        tls_dir = Path(environment.get("DOCKER_CERT_PATH") or config_dir)
    if settings.tls_dir and not settings.tls_dir.is_dir():
        raise BackendUnavailable(f"docker.tls_dir is {settings.tls_dir}, which is not a directory.")
    return _parse(host, settings.tls_dir or tls_dir)


def _current_context(config_dir: Path, environment: Mapping[str, str]) -> tuple[str, Path | None]:
    try:
        name = environment.get("DOCKER_CONTEXT") or _load(config_dir / "config.json", "currentContext")
    except (OSError, ValueError, LookupError, TypeError):
        name = None
    if not name or name == "default":
        sockets = [os.path.expanduser(path) for path in _DEFAULT_SOCKETS]
        return f"unix://{next(filter(os.path.exists, sockets), sockets[0])}", None
    folder = hashlib.sha256(name.encode()).hexdigest()
    try:
        host = _load(config_dir / "contexts/meta" / folder / "meta.json", "Endpoints", "docker", "Host")
    except (OSError, ValueError, LookupError, TypeError) as error:
        raise BackendUnavailable(f"The Docker context {name!r} can't be read. Set docker.host.") from error
    tls_dir = config_dir / "contexts/tls" / folder / "docker"
    return host, tls_dir if tls_dir.is_dir() else None


def _load(path: Path, *keys: str) -> str:
    value = json.loads(path.read_bytes())
    for key in keys:
        value = value[key]
    return str(value)


def _parse(host: str, tls_dir: Path | None) -> Endpoint:
    if host.startswith("unix:///"):
        return Endpoint(socket_path=host.removeprefix("unix://"))
    refusal = BackendUnavailable(
        f"The Docker host {host!r} is neither unix:///path nor tcp://host:port. For an engine behind SSH, "
        "forward its socket: ssh -NL /tmp/engine.sock:/var/run/docker.sock HOST"
    )
    try:
        url = urlsplit(host if "://" in host else f"tcp://{host}")
        port = url.port
    except ValueError as error:
        raise refusal from error
    if url.scheme not in ("tcp", "http", "https") or not url.hostname:
        raise refusal
    tls = Tls.from_directory(tls_dir) if tls_dir else Tls(None, None) if url.scheme == "https" else None
    return Endpoint(host=url.hostname, port=port or (_TLS_PORT if tls else _PLAIN_PORT), tls=tls)
