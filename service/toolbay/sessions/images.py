"""Decides which images a tenant may use, since all tenants share the engine's one image store."""

from collections.abc import Collection

from toolbay.access.tenants import LiveTenant
from toolbay.backends.base import Backend, Image
from toolbay.backends.errors import ImageUnavailable
from toolbay.backends.image_names import _host, full_name, repository_of
from toolbay.core.errors import Code, Problem
from toolbay.core.types import new_id
from toolbay.schemas.records import PullRecord
from toolbay.store.rows import Rows


def is_allowed(name: str, patterns: list[str]) -> bool:
    """Whether an image matches any pattern. A pattern with no tag covers every tag of its repository."""
    full = full_name(name)
    names = {full, repository_of(name), f"{full}:latest"}
    return any(pattern == "*" or any(_glob(full_name(pattern), one) for one in names) for pattern in patterns)


def _require_allowed(tenant: LiveTenant, name: str) -> None:
    if not is_allowed(name, patterns := tenant.record.quota.images):
        allowed = ", ".join(["the default image", *patterns])
        raise Problem(Code.NOT_ALLOWED, f"This tenant may not use {name}. It may use: {allowed}.")


def _glob(pattern: str, name: str) -> bool:
    first, *rest = pattern.split("*")
    if not rest:
        return name == pattern
    position = len(first)
    for piece in rest[:-1]:
        if (position := name.find(piece, position)) < 0:
            return False
        position += len(piece)
    return name.startswith(first) and name[position:].endswith(rest[-1])


class Images:
    """Pulls images for tenants. A repository that one tenant pulled with its credentials is private.

    Another tenant gets an image from it only by pulling that image itself, so the registry decides.
    """

    def __init__(self, backend: Backend, rows: Rows[PullRecord], default: str | None) -> None:
        self._backend = backend
        self._rows = rows
        self._default = default
        self._pulls: dict[str, PullRecord] = {}

    async def open(self) -> None:
        await self.reload(None)

    async def reload(self, ids: Collection[str] | None) -> None:
        known = {*(self._pulls if ids is None else ids)}
        stored = {pull.id: pull for pull in await self._rows.load_each(self._rows.c.id, ids)}
        self._pulls = {id_: pull for id_, pull in self._pulls.items() if id_ not in known} | stored

    def default(self) -> str | None:
        return self._default or self._backend.default_image()

    async def obtain(self, tenant: LiveTenant, name: str) -> Image:
        quota = tenant.record.quota
        if name == self.default():
            return await self._backend.find_image(name) or await self._backend.pull_image(name)
        _require_allowed(tenant, name)
        image = local = await self._backend.find_image(name)
        if image is None or not self._may_use(tenant.name, name, image):
            async with tenant.throttle.pulling:
                image = await self._pull(tenant, name)
        if quota.image_size_mb is not None and image.size_bytes > quota.image_size_mb << 20:
            if local is None:
                await self._backend.remove_image(name)
            raise Problem(
                Code.NOT_ALLOWED,
                f"{name} takes {image.size_bytes >> 20} MiB. The limit here is {quota.image_size_mb} MiB.",
            )
        return image

    def check_snapshot_image(self, tenant: LiveTenant, name: str) -> None:
        """Check the image under a tenant's own snapshot. It may be an earlier release's default image."""
        built = self._backend.default_image()
        if name != self.default() and not (built and repository_of(name) == repository_of(built)):
            _require_allowed(tenant, name)

    async def forget_tenant(self, tenant: str) -> None:
        """Disown a tenant's pulls. A new tenant of that name inherits none, and private ones stay so."""
        for pull in [pull for pull in self._pulls.values() if pull.tenant == tenant]:
            pull.tenant = ""
            await self._rows.save(pull)

    def _may_use(self, tenant: str, name: str, image: Image) -> bool:
        if any(pull.tenant == tenant and pull.image_id == image.id for pull in self._pulls.values()):
            return True
        private = [pull for pull in self._pulls.values() if pull.private]
        repositories = set(map(repository_of, image.names))
        if repository_of(name) in repositories:
            return all(pull.repository != repository_of(name) for pull in private)
        return not any(pull.repository in repositories or pull.image_id == image.id for pull in private)

    async def _pull(self, tenant: LiveTenant, name: str) -> Image:
        repository = repository_of(name)
        logins = {_host(host): login for host, login in tenant.logins().items()}
        login = logins.get(repository.partition("/")[0])
        # Stored before the engine has the image, so that the image is never there without access control.
        pull = PullRecord(
            id=new_id("pull"), tenant=tenant.name, repository=repository, private=login is not None
        )
        self._pulls[pull.id] = pull
        await self._rows.add(pull)
        try:
            image = await self._backend.pull_image(name, login)
        except ImageUnavailable:
            self._pulls.pop(pull.id, None)
            await self._rows.remove(pull)
            raise
        pull.image_id = image.id
        self._pulls[pull.id] = pull
        await self._rows.save(pull)
        return image
