"""Turns the failures of a back end, or of a sandbox agent's start, into failed requests."""

import contextlib
from collections.abc import Iterator

from toolbay.backends.agent.channel import ChannelClosed
from toolbay.backends.errors import BackendError, ImageUnavailable, SnapshotGone, SnapshotTooDeep, SpecRefused
from toolbay.core.errors import Code, Problem


@contextlib.contextmanager
def backend_problems() -> Iterator[None]:
    try:
        yield
    except ImageUnavailable as error:
        raise Problem(Code.IMAGE_UNAVAILABLE, str(error)) from None
    except SpecRefused as error:
        raise Problem(Code.INVALID_REQUEST, str(error)) from None
    except SnapshotGone as error:
        raise Problem(Code.SNAPSHOT_LOST, str(error)) from None
    except SnapshotTooDeep as error:
        raise Problem(Code.SNAPSHOT_TOO_DEEP, str(error)) from None
    except BackendError as error:
        raise Problem(Code.BACKEND_UNAVAILABLE, str(error)) from None
    except ChannelClosed as error:
        raise Problem(Code.SANDBOX_FAILED, f"The sandbox's agent does not work: {error}.") from None


def unreachable(cause: Exception) -> Problem:
    """Build the Problem for a call that was sent before the sandbox became unreachable."""
    detail = f"The sandbox can't be reached ({cause}). The call may have run, or be running still."
    return Problem(Code.BACKEND_UNAVAILABLE, detail)
