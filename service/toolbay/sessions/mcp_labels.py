"""The labels that mark a session as made for MCP."""

from toolbay.schemas.sessions import SessionSpec

LABEL = "toolbay.mcp"
"""On a session that was made for MCP: its binding's `label`, or `ended` once no connection has it."""
KEY_LABEL = "toolbay.mcp.key"
"""On a connection's own session: the id of the key."""
NAME_LABEL = "toolbay.mcp.name"
"""On a named session, for people to read."""


def label_of(spec: SessionSpec) -> str | None:
    """Get the label of the binding that a session was made for. A fork copies it, but is not bound."""
    return None if spec.forked_from else spec.labels.get(LABEL)


def has_lease(spec: SessionSpec) -> bool:
    """Whether the session's lifetime is an MCP connection's lease, which no caller chose."""
    return label_of(spec) is not None and NAME_LABEL not in spec.labels
