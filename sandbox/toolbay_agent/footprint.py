"""Keeps `inspect`, which `dataclasses` imports and the agent has no use for, out of its memory."""

import importlib
import sys
import types
from typing import Any


class _DeferredInspect(types.ModuleType):
    """Stands in for `inspect`, and imports it if anything but a signature is wanted."""

    def signature(self, cls: type) -> str:
        """Give none. It would only become the docstring of a dataclass that has no other."""
        return ""

    def __getattr__(self, name: str) -> Any:
        self.withdraw()
        return getattr(importlib.import_module("inspect"), name)

    def withdraw(self) -> None:
        if sys.modules.get("inspect") is self:
            del sys.modules["inspect"]


def import_dataclasses() -> None:
    """Import `dataclasses` alone, which saves over 1 MiB. Call it first, and before any thread starts."""
    sys.modules.setdefault("inspect", stand_in := _DeferredInspect("inspect"))
    importlib.import_module("dataclasses")
    stand_in.withdraw()
