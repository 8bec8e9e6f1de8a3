"""How the listing and searching tools word their results."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from toolbay_agent.errors import ErrorCode, ToolError
from toolbay_agent.policy import Limits
from toolbay_agent.schema import Data
from toolbay_agent.text.budget import Page, first_bytes, printable, whole_if_short
from toolbay_agent.text.numbering import counted

ELLIPSIS = "\u2026"


@dataclass(frozen=True, kw_only=True)
class SkippedEntries(Data):
    denied: int = 0
    """Entries that the path policy or a rule denies. A directory counts once."""
    unreadable: int = 0
    """Files and directories that could not be opened."""
    links: int | None = None
    """Links that were not followed, and pipes, sockets and devices. Null where they were not counted."""
    binary: int | None = None
    """Binary files in which `grep` found the pattern. Null where they were not counted."""

    def notice(self, unreadable_names: Sequence[str] = (), link_names: Sequence[str] = ()) -> str | None:
        reasons = []
        if self.denied:
            reasons.append(f"{counted(self.denied, 'entry', 'entries')} denied by the path policy")
        if self.unreadable:
            named = f" ({some_of(unreadable_names, self.unreadable)})" if unreadable_names else ""
            reasons.append(counted(self.unreadable, "unreadable entry", "unreadable entries") + named)
        if self.links:
            named = f" ({some_of(link_names, self.links)})" if link_names else ""
            reasons.append(counted(self.links, "link or special file", "links or special files") + named)
        if self.binary:
            reasons.append(f"{counted(self.binary, 'binary file', 'binary files')} with a match")
        return f"Skipped: {'; '.join(reasons)}." if reasons else None


def some_of(names: Sequence[str], total: int) -> str:
    shown = [whole_if_short(printable(name)) for name in names[:3]]
    return ", ".join(shown + [ELLIPSIS] * (total > len(shown)))


def shortened(line: str, limits: Limits) -> str:
    """Return the line, cut if it is too long for even a page of its own."""
    if Page(limits).add(line):
        return line
    return first_bytes(line, limits.max_output_bytes - len(ELLIPSIS.encode()) - 1) + ELLIPSIS


def fill_page(lines: Iterable[str], limits: Limits) -> Page:
    """Fill a page with as many lines as fit, and at least one, so that paging always advances."""
    page = Page(limits)
    for line in lines:
        if not page.add(line if page.lines else shortened(line, limits)):
            break
    return page


def page_size(limit: int, limits: Limits) -> int:
    """Return the most results that fit on a page. A limit of 0 means no limit."""
    return min(limit or limits.max_output_lines, limits.max_output_lines)


def page_notice(what: str, offset: int, shown: int, total: int | None, next_offset: int | None) -> str | None:
    """Say where a page lies in the whole, if it is not all of it."""
    if offset and not shown and total != 0:
        return f"offset={offset} is past the last of the {'' if total is None else f'{total} '}{what}."
    if next_offset is None:
        return None
    whole = "; there are more" if total is None else f" of {total}"
    return f"Showing {what} {offset + 1}-{next_offset}{whole}. Continue with offset={next_offset}."


def timeout(limits: Limits) -> ToolError:
    return ToolError(
        ErrorCode.TIMEOUT,
        f"The search did not finish within {limits.search_timeout_ms} ms. This is only what it had found, "
        "and another page may not fit onto it. Narrow it with path or a glob.",
    )
