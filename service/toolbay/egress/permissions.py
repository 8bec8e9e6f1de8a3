"""Which hosts a session may reach: what it asked for, within what its tenant and the server allow."""

from dataclasses import dataclass

from toolbay.core.errors import Code, Problem
from toolbay.core.hosts import Destination, is_listed, pattern
from toolbay.egress.decisions import Cause, Refusal
from toolbay.schemas.network import Network, NetworkMode


@dataclass(frozen=True)
class Ceiling:
    server: list[str]
    tenant: list[str]

    def admit(self, network: Network) -> None:
        """Raise a Problem for a request that asks for more."""
        for whose, hosts in self._layers():
            patterns = list(map(pattern, hosts))
            if network.has_proxy and not patterns:
                raise _not_allowed(f"{whose} allows no network.")
            if network.mode is NetworkMode.PUBLIC and not any(each.host == "*" for each in patterns):
                raise _not_allowed(f'{whose} allows only some hosts, so use "mode": "allowlist".')
            for text in network.allow:
                if not pattern(text).is_within(patterns):
                    raise _not_allowed(f"{whose} does not allow {text}.")

    def admit_origin(self, to: Destination) -> None:
        if fault := self._fault(to):
            raise _not_allowed(fault)

    def check(self, to: Destination) -> None:
        """Raise a Refusal for a host beyond the ceiling, which may have been lowered since admission."""
        if fault := self._fault(to):
            raise Refusal(Cause.NOT_ALLOWED, fault)

    def _fault(self, to: Destination) -> str | None:
        faults = (
            f"{whose} does not allow {to}." for whose, hosts in self._layers() if not is_listed(to, hosts)
        )
        return next(faults, None)

    def _layers(self) -> list[tuple[str, list[str]]]:
        return [("This server", self.server), ("This tenant's quota", self.tenant)]


def check(network: Network, to: Destination) -> None:
    """Raise a Refusal unless the session's own settings let its proxy go there."""
    if not network.has_proxy:
        raise Refusal(Cause.NOT_ALLOWED, f"{to} is out of reach: this session has no network.")
    if not network.reaches(to):
        # The bare name would mislead if it is listed with another port.
        is_named = any(pattern(text).host == to.host for text in network.allow)
        raise Refusal(
            Cause.NOT_ALLOWED, f"{to.authority() if is_named else to} is not on this session's allowlist."
        )


def _not_allowed(fault: str) -> Problem:
    return Problem(Code.NOT_ALLOWED, f"{fault} The operator's setting is `egress_hosts`.")
