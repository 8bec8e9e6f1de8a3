"""What the raw file operations report and accept."""

from dataclasses import dataclass
from typing import Literal

from toolbay_agent.schema import Data

MAX_ARCHIVE_DEPTH = 256

ChangeType = Literal["ready", "created", "modified", "deleted", "moved", "overflow", "unwatched"]


@dataclass(frozen=True, kw_only=True)
class FileChange(Data):
    """One event of a change feed."""

    type: ChangeType
    """`ready` comes first, once the watch is in place. `created` also stands for a file that was
    replaced whole. `modified` is a change of content or metadata.
    `overflow` means that events were lost, so list the directory again. `unwatched` means that changes
    under `path` may go unreported."""
    path: str
    """Absolute."""
    is_directory: bool = True
    """Whether `path` is, or was, a directory."""
    previous_path: str | None = None
    """For `moved`: where it was."""
    reason: str | None = None
    """For `unwatched`: why, in a sentence."""
