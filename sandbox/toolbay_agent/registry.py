"""Finds a tool or an operation by name."""

import functools
import importlib.util
from typing import Any, cast

from toolbay_agent import tools
from toolbay_agent.definition import AnyDefinition, Operation


@functools.cache
def find(name: str) -> AnyDefinition:
    """Import the definition of that name. Raises LookupError if this sandbox agent has none."""
    if name in tools.NAMES:
        return tools.load(name)
    module, _, attribute = name.partition(".")
    if importlib.util.find_spec(path := f"toolbay_agent.raw.{module}") is None:
        raise LookupError(name)
    return cast(Operation[Any, Any], vars(importlib.import_module(path))[attribute.upper()])
