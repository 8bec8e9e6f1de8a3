"""Which tools a dialect has."""

from collections.abc import Iterable, Mapping
from typing import Any

from toolbay.calls.dialects.mapping import DialectTool
from toolbay.calls.dialects.models import Dialect
from toolbay.calls.dialects.tables import anthropic, claude_code, cursor, eliza, openai, soul
from toolbay.schemas.built_in import BUILT_IN
from toolbay_agent.definition import Tool

TABLES: Mapping[Dialect, tuple[DialectTool, ...]] = {
    Dialect.TOOLBAY: tuple(map(DialectTool.of, BUILT_IN.values())),
    Dialect.SOUL: soul.TOOLS,
    Dialect.CURSOR: cursor.TOOLS,
    Dialect.ELIZA: eliza.TOOLS,
    Dialect.CLAUDE_CODE: claude_code.TOOLS,
    Dialect.ANTHROPIC: anthropic.TOOLS,
    Dialect.OPENAI: openai.TOOLS,
}


def offered(dialect: Dialect, usable: Iterable[Tool[Any, Any]]) -> list[DialectTool]:
    """List the dialect's tools, limited to `usable`. Custom tools follow, in every dialect."""
    by_name = {tool.name: tool for tool in usable}
    custom = [tool for name, tool in by_name.items() if name not in BUILT_IN and not _find(dialect, name)]
    return [*filter(None, (tool.within(by_name) for tool in TABLES[dialect])), *map(DialectTool.of, custom)]


def named(dialect: Dialect, name: str, existing: Mapping[str, Tool[Any, Any]]) -> DialectTool | None:
    """Find a tool by name, even one that the caller may not use, so that the refusal is journalled."""
    if tool := _find(dialect, name):
        return tool
    return DialectTool.of(existing[name]) if name in existing and name not in BUILT_IN else None


def _find(dialect: Dialect, name: str) -> DialectTool | None:
    for tool in TABLES[dialect]:
        if name == tool.name or (tool.envelope and name == tool.envelope[0]):
            return tool
    return None
