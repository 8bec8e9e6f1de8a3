"""The operator's settings for traffic out of sandboxes, and for previews."""

import os
import re
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    FilePath,
    IPvAnyNetwork,
    SecretStr,
    field_validator,
)

from toolbay.core.hosts import EVERYWHERE, HostPatterns, UpstreamProxy
from toolbay.core.types import Input

# A host name has 253 characters at most, and a preview's label takes up to 55 of them.
_MAX_DOMAIN_CHARS = 189
_DOMAIN = re.compile(r"(?:[a-z0-9](?:[a-z0-9-]{0,61}[a-z0-9])?\.)*[a-z](?:[a-z0-9-]{0,61}[a-z0-9])?")


def make_absolute(path: Any) -> Any:
    return os.path.abspath(os.path.expanduser(path)) if isinstance(path, str | Path) else path


class EgressSettings(BaseModel):
    model_config = ConfigDict(use_attribute_docstrings=True)

    egress_hosts: HostPatterns = [EVERYWHERE]
    """The most that any session or credential may reach. An empty list turns egress off."""
    egress_allow_private: list[IPvAnyNetwork] = []
    """CIDR blocks that may be reached although they are not public, or are the host's own."""
    egress_deny_addresses: list[IPvAnyNetwork] = []
    """CIDR blocks that are never reached, such as a public address that leads back to this host."""
    egress_proxy: SecretStr | None = None
    """An upstream proxy, as `http://user:password@host:port` or `https://…`."""
    egress_no_proxy: HostPatterns = []
    """The hosts that are reached without it."""
    egress_proxy_resolves: bool = False
    """Whether it is given names, not checked addresses. It must then keep private addresses out itself."""
    egress_ca_bundle: Annotated[FilePath, BeforeValidator(make_absolute)] | None = None
    """More certificate authorities, which both the service and the sandboxes trust."""
    egress_max_connections: int = Field(128, ge=1, le=512)
    """The connections that one session may have open, and no more than a quarter of its process limit."""
    egress_max_buffered_mb: int = Field(64, ge=2)
    """How much of what one session sends may wait in the service."""
    egress_idle_timeout_s: float = Field(900, gt=0)
    """How long a connection may carry nothing."""

    @field_validator("egress_proxy")
    @classmethod
    def _names_a_proxy(cls, url: SecretStr | None) -> SecretStr | None:
        if url is not None:
            UpstreamProxy.parse(url.get_secret_value())
        return url


class PreviewSettings(Input):
    domain: str = "localhost"
    """Every name under it is a preview's, and never the API's."""
    scheme: Literal["http", "https"] | None = None
    """The scheme of preview URLs. By default, that of the request which asks for one."""
    port: Annotated[int, Field(ge=1, le=65535)] | None = None
    """The port of preview URLs. By default, that of the request which asks for one."""
    connections: Annotated[int, Field(ge=1, le=256)] = 64
    """Requests and WebSockets that one session's previews have open at once. More wait their turn."""
    requests_per_s: Annotated[float, Field(ge=0.01, le=1e6)] = 1000
    """The lasting request rate of one session's previews; a burst may use two seconds' worth."""

    @field_validator("domain")
    @classmethod
    def _is_a_domain(cls, domain: str) -> str:
        domain = domain.strip().lower().removeprefix("*").strip(".")
        if len(domain) > _MAX_DOMAIN_CHARS or not _DOMAIN.fullmatch(domain):
            raise ValueError("give a domain such as preview.example.com, in ASCII, with no scheme or port")
        return domain
