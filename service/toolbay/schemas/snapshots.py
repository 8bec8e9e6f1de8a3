"""Snapshots and forks, as the API takes and gives them and as the store keeps them."""

from dataclasses import dataclass, field
from datetime import datetime
from typing import Annotated

from pydantic import ConfigDict, Field

from toolbay.core.types import NO_NUL, Input, Output, Page, Seconds, now
from toolbay.policy.layers import Policy
from toolbay.schemas.sandboxes import SnapshotKey
from toolbay.schemas.sessions import Labels


class SnapshotRequest(Input):
    """Every field is optional."""

    model_config = ConfigDict(json_schema_extra={"examples": [{"name": "dependencies installed"}]})

    name: Annotated[str, Field(max_length=200, pattern=NO_NUL)] | None = None
    """Shown in lists and in the journal. It need not be unique."""
    labels: Labels = Field(default_factory=dict)
    """Your own names and values, by which snapshots can be listed. The session's are not copied."""
    keep_history: bool = False
    """Whether sessions that start from it get the command history, kept output and checkpoints."""


class ForkRequest(Input):
    """A field that is left out is the original session's."""

    model_config = ConfigDict(json_schema_extra={"examples": [{"labels": {"attempt": "2"}}]})

    labels: Labels | None = None
    """All of the fork's labels."""
    idle_timeout_s: Seconds | None = None
    """How long the fork may be idle before it is stopped."""
    max_lifetime_s: Seconds | None = None
    """How long until the fork is deleted. By default it lives as long in all as the original is to."""
    stopped_retention_s: Seconds | None = None
    """How long the fork is kept once it is stopped."""


class Snapshot(Output):
    id: str = Field(examples=["snap_0665a1c2b3d4e59f1c2b7a90d3e4f5a6"])
    """Give it as `snapshot` when you create a session."""
    name: str | None
    """As it was given."""
    labels: dict[str, str]
    """The caller's own names and values."""
    session_id: str
    """The session that it was taken of, which may be gone."""
    image: str | None
    """The image that the files were added to. Null on a back end that has no images."""
    workspace: str
    """The workspace of every session that starts from it."""
    user: str | None
    """The user of every session that starts from it. Null means the image's own."""
    keep_history: bool = True
    """Whether sessions that start from it get the original's command history, kept output and checkpoints."""
    size_bytes: int
    """What its files take beyond the image. It counts toward the tenant's `disk_mb`."""
    created_at: datetime
    """When it was asked for."""


class SnapshotPage(Page):
    items: list[Snapshot]
    """Oldest first."""


@dataclass(kw_only=True)
class SnapshotRecord:
    id: str
    tenant: str
    backend: str
    session_id: str
    name: str | None
    labels: dict[str, str]
    image: str | None
    image_id: str | None
    workspace: str
    user: str | None
    keep_history: bool
    policy: Policy | None
    """The original session's own, if it keeps any file from the tools."""
    size_bytes: int = 0
    created_at: datetime = field(default_factory=now)

    @property
    def key(self) -> SnapshotKey:
        return SnapshotKey(self.id.partition("_")[2])

    @property
    def size_mb(self) -> int:
        return -(-self.size_bytes >> 20)

    def view(self) -> Snapshot:
        return Snapshot(**vars(self))


@dataclass
class DeletedSnapshot:
    """A tombstone, which tells the sweep that a snapshot's files may be removed."""

    key: SnapshotKey
