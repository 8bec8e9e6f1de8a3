"""Marks the sandboxes and snapshots that nobody has been given yet.

A label can't be taken off a container or an image, so each mark is an empty volume. If a prune takes one, the
thing that it marked is merely kept.
"""

from datetime import UTC, datetime, timedelta

from toolbay.backends.docker import labels
from toolbay.backends.docker.engine import Engine, tolerate
from toolbay.backends.docker.images import COMMIT_TIMEOUT_S


class ProvisionalMarks:
    def __init__(self, engine: Engine, instance: str) -> None:
        self._engine = engine
        self._instance = instance
        self._prefix = f"toolbay-{instance}-provisional-"

    async def add(self, name: str) -> None:
        volume_labels = {labels.INSTANCE: self._instance, labels.PROVISIONAL: name}
        await self._engine.call(lambda api: api.create_volume(self._prefix + name, labels=volume_labels))

    async def remove(self, name: str) -> None:
        # A conflict is another removal under way.
        with tolerate(404, 409):
            await self._engine.call(lambda api: api.remove_volume(self._prefix + name))

    async def names(self) -> set[str]:
        return set(await self._times())

    async def old_names(self) -> set[str]:
        """List the marks so old that the engine can't still be making what they mark."""
        limit = datetime.now(UTC) - timedelta(seconds=2 * COMMIT_TIMEOUT_S)
        return {name for name, time in (await self._times()).items() if datetime.fromisoformat(time) < limit}

    async def _times(self) -> dict[str, str]:
        filters = {"label": [f"{labels.INSTANCE}={self._instance}", labels.PROVISIONAL]}
        volumes = (await self._engine.call(lambda api: api.volumes(filters=filters)))["Volumes"] or []
        return {volume["Labels"][labels.PROVISIONAL]: volume["CreatedAt"] for volume in volumes}
