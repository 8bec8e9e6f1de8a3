"""The names of Claude Code."""

from toolbay.calls.dialects.mapping import Argument, action, same, simple
from toolbay.calls.dialects.tables import shared

_BASH: dict[str, str | Argument] = {
    "command": "command",
    "timeout": shared.TIMEOUT_MS,
    "description": shared.PURPOSE,
    "run_in_background": Argument(
        "background", "Return at once, saying how to read its output later. For servers and long builds."
    ),
}
_GREP = {
    **shared.GREP_WITH_FLAGS,
    "-n": shared.LINE_NUMBERS,
    "context": Argument("context", "The same as `-C`."),
}

TOOLS = (
    simple("Read", shared.READ, action("read", {"file_path": "path", **same("offset limit")})),
    simple("Write", shared.WRITE, action("write", {"file_path": "path", "content": shared.CONTENT})),
    simple(
        "Edit",
        shared.EDIT,
        action("edit", {"file_path": "path", **same("old_string new_string replace_all")}),
    ),
    simple("Bash", shared.SHELL, action("bash", _BASH)),
    simple("Glob", shared.GLOB, action("glob", {"pattern": shared.GLOB_PATTERN, "path": "path"})),
    simple("Grep", shared.GREP, action("grep", _GREP, defaults={"output_mode": "files_with_matches"})),
)
