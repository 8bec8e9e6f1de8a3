"""The ways in which a back end fails."""


class BackendError(Exception):
    """The message is a sentence that a caller or an operator can act on."""


class BackendUnavailable(BackendError):
    """The back end can't be reached or is failing. It says nothing about any sandbox."""


class SandboxGone(BackendError):
    """The back end answered, and has no such sandbox."""


class ImageUnavailable(BackendError):
    """The image is not here and can't be pulled."""


class SpecRefused(BackendError):
    """No sandbox can be made as specified: an unknown user, say, or a workspace that is a file."""


class SnapshotGone(BackendError):
    """The back end answered, and has no such snapshot, or only a part of it."""

    def __init__(self) -> None:
        super().__init__("The snapshot's files were removed from outside Toolbay. Delete the snapshot.")


class SnapshotTooDeep(BackendError):
    """The sandbox is built on so many snapshots that there can be no more."""
