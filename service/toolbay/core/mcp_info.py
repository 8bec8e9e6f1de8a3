"""How the MCP server describes itself on either transport."""

NAME = "toolbay"
TITLE = "Toolbay"
INSTRUCTIONS = (
    "These tools work in a private Linux sandbox, not on the user's machine. Its files and its working "
    "directory last from one call to the next."
)
CONNECTION_HEADER = "Mcp-Session-Id"
SESSION_META = "toolbay/session_id"
"""The key in a result's `_meta` that names the session."""
