"""How a session is connected."""

from enum import StrEnum
from typing import Annotated, Self

from pydantic import ConfigDict, Field, model_validator

from toolbay.core.hosts import Destination, HostPatterns, is_listed
from toolbay.core.types import Input
from toolbay.schemas.credentials import CredentialName

PROXY_PORT = 28750
"""The same in every sandbox, and below the ports that Linux hands out. Credentials take those after it."""


class NetworkMode(StrEnum):
    """`none`: loopback only. `allowlist`: the hosts in `allow`, through the service. `public`: any public
    host, through the service. `bridge`: a real, unfiltered interface."""

    NONE = "none"
    ALLOWLIST = "allowlist"
    PUBLIC = "public"
    BRIDGE = "bridge"


class Network(Input):
    model_config = ConfigDict(
        json_schema_extra={"examples": [{"mode": "allowlist", "allow": ["example.com", "*.example.com"]}]}
    )

    mode: NetworkMode = NetworkMode.NONE
    """`allowlist` and `public` hold within the `egress_hosts` of the server and of the tenant. `bridge`
    needs their `allow_bridge`."""
    allow: HostPatterns = Field(default_factory=list)
    """For `allowlist`: `example.com` or `*.example.com`, on ports 80 and 443, or with `:8443`,
    `:8000-8100` or `:*`."""
    credentials: Annotated[list[CredentialName], Field(max_length=32)] = Field(default_factory=list)
    """The names of the tenant's credentials that the sandbox may use, in any mode."""

    @property
    def has_proxy(self) -> bool:
        return self.mode in (NetworkMode.ALLOWLIST, NetworkMode.PUBLIC)

    def reaches(self, to: Destination) -> bool:
        """Whether these settings let commands go there without a credential."""
        if self.mode is NetworkMode.ALLOWLIST:
            return is_listed(to, self.allow)
        return self.mode is not NetworkMode.NONE

    @model_validator(mode="after")
    def _list_has_its_mode(self) -> Self:
        if self.allow and self.mode is not NetworkMode.ALLOWLIST:
            raise ValueError('`allow` needs "mode": "allowlist"')
        return self
