"""Carries the progress of a long copy from a back end to the request that waits for it."""

from collections.abc import Callable
from contextvars import ContextVar

on_copy_progress: ContextVar[Callable[[int, int], None]] = ContextVar(
    "on_copy_progress", default=lambda done, total: None
)
"""Takes the bytes done and the total of the copy under way. A fork may take two copies, in turn."""
