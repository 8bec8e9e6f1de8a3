"""The notation of a unified diff's hunks."""

CONTEXT_LINES = 3
NO_NEWLINE = "\\ No newline at end of file"


def hunk_header(old_start: int, old_count: int, new_start: int, new_count: int) -> str:
    """Format a hunk's `@@` line. Each start is the number of lines before the hunk."""
    return f"@@ -{_range(old_start, old_count)} +{_range(new_start, new_count)} @@"


def _range(lines_before: int, count: int) -> str:
    return f"{lines_before + 1}" if count == 1 else f"{lines_before + bool(count)},{count}"
