"""Finds and pulls images by names that a caller chose, and makes images of containers."""

import asyncio
import re

import docker

from toolbay.backends.base import Image
from toolbay.backends.docker import labels, transfers
from toolbay.backends.docker.engine import Engine, EngineRefusal, Json, tolerate
from toolbay.backends.docker.logins import saved_login
from toolbay.backends.errors import ImageUnavailable
from toolbay.schemas.sandboxes import RegistryLogin

SNAPSHOT_PREFIX = "toolbay-snapshot-"
COPY_TIMEOUT_S = 1800

_MAX_NAME_CHARACTERS = 512
_ID = re.compile(r"(?:sha256:)?[0-9a-f]{12,64}")
_HOST = r"(?:[a-zA-Z0-9][a-zA-Z0-9.-]*|\[[0-9a-fA-F:]+\])(?::[0-9]+)?"
_COMPONENT = r"[a-z0-9]++(?:(?:\.|__?|-++)[a-z0-9]++)*+"
_REFERENCE = re.compile(
    rf"(?P<repository>(?:{_HOST}/)?{_COMPONENT}(?:/{_COMPONENT})*)"
    r"(?::(?P<tag>\w[\w.-]{0,127}))?(?:@(?P<digest>sha(?:256|384|512):[0-9a-f]{64,128}))?",
    re.ASCII,
)


def parse_name(name: str) -> tuple[str, str] | None:
    """Split a name into repository and digest or tag. None if it is invalid, so unfit for a URL's path."""
    match = _REFERENCE.fullmatch(name) if len(name) <= _MAX_NAME_CHARACTERS else None
    return match and (match["repository"], match["digest"] or match["tag"] or "latest")


async def inspect_image(engine: Engine, name: str) -> Json | None:
    if not _ID.fullmatch(name):
        if not (parts := parse_name(name)):
            return None
        # With its tag spelled out, a name such as `db` is not taken for the start of an id.
        name = ("@" if ":" in parts[1] else ":").join(parts)
    with tolerate(400, 404):
        found: Json = await engine.call(lambda api: api.inspect_image(name))  # type: ignore[no-untyped-call]
        return found
    return None


async def find_image(engine: Engine, name: str) -> Image | None:
    if _is_snapshots(name) or not (found := await inspect_image(engine, name)) or has_session_files(found):
        return None
    return Image(id=found["Id"], size_bytes=found.get("Size") or 0, names=tuple(names_of(found)))


def has_session_files(image: Json) -> bool:
    return bool({labels.REFIT, labels.SNAPSHOT} & {*((image.get("Config") or {}).get("Labels") or ())})


def names_of(image: Json) -> list[str]:
    """List an image's tags and digests, but for those by which snapshots keep it."""
    names = (*(image.get("RepoTags") or ()), *(image.get("RepoDigests") or ()))
    return [name for name in names if not _is_snapshots(name)]


def tags_of(image: Json) -> set[str]:
    """List an image's tags, without the default registry that Podman puts before them."""
    tags = (
        tag.removeprefix("docker.io/library/").removeprefix("localhost/")
        for tag in image.get("RepoTags") or ()
    )
    return set(tags) - {"<none>:<none>"}


def _is_snapshots(name: str) -> bool:
    return name.rpartition("/")[2].startswith(SNAPSHOT_PREFIX)


async def pull_image(engine: Engine, name: str, login: RegistryLogin | None = None) -> Image:
    if _ID.fullmatch(name):
        raise ImageUnavailable(f"No image here has the id {name}, and an id can't be pulled. Give its name.")
    if not (parts := parse_name(name)):
        raise ImageUnavailable(
            f"{name[:_MAX_NAME_CHARACTERS]!r} is not a valid image name. A name is "
            "[registry/]repository[:tag][@digest], with the repository in lower case."
        )
    repository, version = parts
    if _is_snapshots(repository):
        raise ImageUnavailable(f"{name} is not an image to run. To start from a snapshot, use `snapshot`.")
    credentials, helper_failure = (
        ({"username": login.username, "password": login.password}, None)
        if login
        else await asyncio.to_thread(saved_login, repository)
    )
    try:
        if "@" in name and await inspect_image(engine, name) and not await is_podman(engine):
            # Docker would answer this pull from its own store, without the registry's permission.
            # Podman asks the registry, and lacks this route.
            await engine.call(lambda api: api.inspect_distribution(name, credentials or {}))  # type: ignore[no-untyped-call]
        await engine.transfer(lambda api: transfers.pull(api, repository, version, credentials))
    except EngineRefusal as refusal:
        raise ImageUnavailable(
            f"The image {name} can't be pulled. Check its name and the registry's login. "
            + (f"{helper_failure} " if helper_failure else "")
            + f"The engine said: {refusal.reason}"
        ) from refusal
    if not (image := await find_image(engine, name)):
        raise ImageUnavailable(f"The pull of {name} ended without an image. Try again.")
    return image


async def is_podman(engine: Engine) -> bool:
    components = (await engine.call(lambda api: api.version())).get("Components") or ()
    return any("Podman" in component["Name"] for component in components)


async def commit(engine: Engine, container_id: str, changes: Json) -> str:
    """Commit a container, paused meanwhile, to an image with this repository and tag. Returns the id."""
    made: list[str] = []

    def request(api: docker.APIClient) -> list[Json]:
        # The SDK's own method would give up on a large sandbox after the client's short timeout.
        response = api.post(
            f"{api.base_url}/v{api.api_version}/commit",
            params={"container": container_id, "pause": "true"},
            json=changes,
            timeout=COPY_TIMEOUT_S,
        )
        if not response.ok:
            raise EngineRefusal(response.status_code, response.text.strip())
        made.append(response.json()["Id"])
        return []

    await engine.transfer(request)
    return made[0]
