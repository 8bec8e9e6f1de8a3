"""What the store keeps about a sandbox, a snapshot or a template, to make a container from."""

from typing import Literal

from pydantic import BaseModel, NonNegativeInt

from toolbay.backends.base import Description

Changes = dict[str, tuple[NonNegativeInt, NonNegativeInt, NonNegativeInt]]
"""The owner, group and mode of each directory to make or change, parents first."""


class Layout(BaseModel):
    """Where a sandbox's files are and whose they are. A snapshot has its sandbox's."""

    image: str
    """The id of the image that the container runs."""
    image_names: list[str] = []
    """By which that image can be had again."""
    env: list[str]
    labels: dict[str, str] = {}
    """Blanks for those of Toolbay's labels that the image carries, since none can be taken off."""
    uid: NonNegativeInt
    gid: NonNegativeInt
    groups: list[NonNegativeInt]
    """Numbers, so that a start does not depend on the sandbox's /etc/passwd."""
    volumes: list[str]
    """The mount point of each of the entry's numbered directories."""
    in_layer: list[str]
    """The writable directories that are on no volume."""
    changes: Changes = {}
    """To make in a new container's layer."""
    is_read_only: bool
    runtime: str | None
    seed_bytes: int = 0
    """The image's own files that the volumes started with."""
    carried_bytes: int = 0
    """The session's files that are in `image`, if that was committed from a container."""

    def fits(self, other: "Layout") -> bool:
        """Whether a container that was made for one can stand in for the other's."""
        return self.model_dump(exclude={"image_names"}) == other.model_dump(exclude={"image_names"})


class Blueprint(BaseModel):
    format: Literal[1] = 1
    layout: Layout
    description: Description
    has_layer: bool = False
    """Whether the entry has a captured layer, to be applied to a new container."""
    is_replacing: bool = False
    """Whether all files are in the store, and any container is outdated or half made."""
    loss: str | None = None
    """What the session has yet to be told, since its container was removed."""
