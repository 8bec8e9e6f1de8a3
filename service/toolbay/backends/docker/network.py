"""The instance's bridge network, on which sandboxes reach the outside and not each other."""

import asyncio

from toolbay.backends.docker import labels
from toolbay.backends.docker.engine import Engine, Json, tolerate
from toolbay.backends.errors import BackendUnavailable

_ISOLATION = {"com.docker.network.bridge.enable_icc": "false"}


class Bridge:
    def __init__(self, engine: Engine, instance: str) -> None:
        self.name = f"toolbay-{instance}"
        self._engine = engine
        self._instance = instance
        self._lock = asyncio.Lock()

    async def ensure(self) -> str:
        """Return the network's id. It is looked up each time, since a prune takes an idle network away."""
        async with self._lock:
            network = await self._find()
            if network and not self._is_own(network):
                raise BackendUnavailable(
                    f"The Docker network {self.name} was not made by Toolbay. Remove it."
                )
            network = network or await self._engine.call(
                lambda api: api.create_network(
                    self.name,
                    driver="bridge",
                    options=_ISOLATION,
                    labels={labels.INSTANCE: self._instance},
                    check_duplicate=True,
                )
            )
            return str(network["Id"])

    async def rejoin(self, container: Json) -> None:
        """Move a stopped container to the present network, if the one that it last ran on is gone."""
        if not (endpoint := (container["NetworkSettings"]["Networks"] or {}).get(self.name)):
            return
        network_id = await self.ensure()
        if endpoint.get("NetworkID") not in (None, "", network_id):
            await self._engine.call(
                lambda api: api.disconnect_container_from_network(container["Id"], self.name, force=True)
            )
            await self._engine.call(lambda api: api.connect_container_to_network(container["Id"], self.name))

    async def remove_if_idle(self) -> None:
        """Remove the network if it is unused. An engine has addresses for only some thirty networks."""
        if (network := await self._find()) and self._is_own(network) and not network["Containers"]:
            with tolerate(403, 404):
                await self._engine.call(lambda api: api.remove_network(network["Id"]))

    async def _find(self) -> Json | None:
        return await self._engine.find(lambda api: api.inspect_network(self.name))

    def _is_own(self, network: Json) -> bool:
        is_labelled = (network["Labels"] or {}).get(labels.INSTANCE) == self._instance
        return is_labelled and _ISOLATION.items() <= (network["Options"] or {}).items()
