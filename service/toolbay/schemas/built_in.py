"""The tools that every tenant has. Each gets a typed route."""

from collections.abc import Mapping
from typing import Any

from toolbay.schemas.recall import RECALL
from toolbay_agent import tools
from toolbay_agent.definition import Tool

_SERVICE_TOOLS: tuple[Tool[Any, Any], ...] = (RECALL,)

BUILT_IN: Mapping[str, Tool[Any, Any]] = {
    tool.name: tool
    for tool in sorted([*map(tools.load, tools.NAMES), *_SERVICE_TOOLS], key=lambda tool: tool.name)
}
