"""Hosts and ports in one spelling, and the patterns that allow them."""

import base64
import functools
import re
import socket
from collections.abc import Iterable
from dataclasses import dataclass, field
from ipaddress import IPv4Address, IPv6Address, ip_address
from typing import Annotated, NamedTuple, Self
from urllib.parse import unquote_to_bytes

import httpx2
from pydantic import AfterValidator, Field

Address = IPv4Address | IPv6Address

DEFAULT_PORTS = {"http": 80, "https": 443}
EVERYWHERE = "*:*"

_MAX_NAME_CHARS = 253
_MAX_PORT = 65535
_NAME = re.compile(r"[a-z0-9_-]{1,63}(\.[a-z0-9_-]{1,63})*")
_ENDS_IN_A_NUMBER = re.compile(r"(.*\.)?([0-9]+|0x[0-9a-f]*)")
_AUTHORITY = re.compile(r"(\[[^\]]*\]|[^:]*)(?::([^:]*))?")


class Destination(NamedTuple):
    host: str
    """As `canonical_host` gives it."""
    port: int

    @classmethod
    def parse(cls, authority: str, default_port: int | None = None) -> Self:
        """Parse `host` or `host:port`. Raises ValueError for anything else."""
        host, port = _split(authority)
        return cls(canonical_host(host), default_port if default_port and not port else _port(port or ""))

    def authority(self, default_port: int | None = None) -> str:
        return _bracketed(self.host) + ("" if self.port == default_port else f":{self.port}")

    def __str__(self) -> str:
        return _bracketed(self.host) if self.port in DEFAULT_PORTS.values() else self.authority()


class Origin(NamedTuple):
    scheme: str
    destination: Destination

    @classmethod
    def split(cls, url: str) -> tuple[Self, str]:
        """Split an http or https URL into its origin and the rest, untouched. Raises ValueError."""
        if not (parts := re.fullmatch(r"(?is)(https?)://([^/?#]*)(.*)", url)):
            raise ValueError("a URL starts with http:// or https://")
        scheme = parts[1].lower()
        return cls(scheme, Destination.parse(parts[2], DEFAULT_PORTS[scheme])), parts[3]

    @property
    def authority(self) -> str:
        return self.destination.authority(DEFAULT_PORTS[self.scheme])

    def __str__(self) -> str:
        return f"{self.scheme}://{self.authority}"


@dataclass(frozen=True)
class Pattern:
    host: str
    """A host, `*.` and a domain, or `*`."""
    ports: range | None
    """None stands for the ports of HTTP and HTTPS."""

    def matches(self, destination: Destination) -> bool:
        return self._covers_host(destination.host) and self._covers_port(destination.port)

    def _covers_host(self, host: str) -> bool:
        return host.endswith(self.host[1:]) if self.host.startswith("*") else host == self.host

    def _covers_port(self, port: int) -> bool:
        return port in (DEFAULT_PORTS.values() if self.ports is None else self.ports)

    def is_within(self, others: Iterable["Pattern"]) -> bool:
        """Whether `others` together allow all that this pattern does."""
        wider = [other for other in others if other._covers_host(self.host)]
        spans = sorted((span.start, span.stop) for other in wider for span in other._spans())
        for wanted in self._spans():
            reached = wanted.start
            for start, stop in spans:
                reached = max(reached, stop) if start <= reached else reached
            if reached < wanted.stop:
                return False
        return True

    def _spans(self) -> list[range]:
        return [self.ports] if self.ports else [range(port, port + 1) for port in DEFAULT_PORTS.values()]


@functools.lru_cache(maxsize=8192)
def pattern(text: str) -> Pattern:
    """Parse a host pattern. Raises ValueError, saying what is wrong."""
    if "/" in text:
        raise ValueError("give a host with no scheme, path or prefix length, such as example.com:8443")
    host, ports = _split(text.strip())
    if "*" in host.removeprefix("*.") and host != "*":
        raise ValueError("a wildcard is * alone, or *. before a domain")
    if host.startswith("*."):
        if address_in(domain := canonical_host(host[2:])):
            raise ValueError("an address takes no wildcard")
        host = f"*.{domain}"
    elif host != "*":
        host = canonical_host(host)
    if ports is None:
        return Pattern(host, None)
    first, dash, last = (f"1-{_MAX_PORT}" if ports == "*" else ports).partition("-")
    if not (span := range(_port(first), _port(last if dash else first) + 1)):
        raise ValueError("a range of ports starts with the lower one")
    return Pattern(host, span)


def is_listed(destination: Destination, patterns: Iterable[str]) -> bool:
    return any(pattern(text).matches(destination) for text in patterns)


def canonical_host(text: str) -> str:
    """Normalise a name (lower-case ASCII, no final dot) or an address (usual form). Raises ValueError."""
    if text.startswith("[") and text.endswith("]") and "%" not in text:
        try:
            address = IPv6Address(text[1:-1])
        except ValueError:
            raise ValueError("what is in brackets is not an IPv6 address") from None
        return str(address.ipv4_mapped or address)
    name = (text if text.isascii() else _to_ascii(text)).lower().removesuffix(".")
    if len(name) > _MAX_NAME_CHARS or not _NAME.fullmatch(name):
        raise ValueError("a host is a name, an IPv4 address, or an IPv6 address in brackets")
    if not _ENDS_IN_A_NUMBER.fullmatch(name):
        return name
    # A resolver would take 0x7f.1 or 2130706433 for an address, so they are judged as one.
    try:
        return str(IPv4Address(socket.inet_aton(name)))
    except OSError:
        raise ValueError("a host that ends in a number must be an IPv4 address") from None


def address_in(host: str) -> Address | None:
    """Parse a canonical host as an IP address. None if it is a name."""
    try:
        return ip_address(host)
    except ValueError:
        return None


def _to_ascii(name: str) -> str:
    try:
        return httpx2.URL(scheme="http", host=name).raw_host.decode()
    except httpx2.InvalidURL:
        raise ValueError("that is not a valid international host name") from None


def _split(authority: str) -> tuple[str, str | None]:
    if not (parts := _AUTHORITY.fullmatch(authority)):
        raise ValueError("give host or host:port, with an IPv6 address in brackets")
    return parts[1], parts[2]


def _port(text: str) -> int:
    if not (re.fullmatch(r"[0-9]{1,5}", text) and 0 < int(text) <= _MAX_PORT):
        raise ValueError(f"a port is a number from 1 to {_MAX_PORT}")
    return int(text)


def _bracketed(host: str) -> str:
    return f"[{host}]" if ":" in host else host


def _checked(text: str) -> str:
    pattern(text)
    return text.strip()


HostPattern = Annotated[str, Field(min_length=1, max_length=300), AfterValidator(_checked)]
HostPatterns = Annotated[list[HostPattern], Field(max_length=1024)]


@dataclass(frozen=True)
class UpstreamProxy:
    """The operator's own proxy, for the service's outbound traffic."""

    origin: Origin
    headers: list[tuple[bytes, bytes]] = field(repr=False)
    """The headers that authenticate to it."""

    @classmethod
    def parse(cls, url: str) -> Self:
        """Parse a proxy's URL, which may have a login. Raises ValueError."""
        scheme, _, rest = url.strip().rpartition("://")
        login, _, address = rest.rpartition("@")
        origin, path = Origin.split(f"{scheme or 'http'}://{address}")
        if path not in ("", "/"):
            raise ValueError("a proxy's URL has no path")
        token = base64.b64encode(unquote_to_bytes(login if ":" in login else f"{login}:"))
        return cls(origin, [(b"Proxy-Authorization", b"Basic " + token)] if login else [])
