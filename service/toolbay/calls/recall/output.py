"""`output` for the ref of an earlier call. It pages and searches as it does a command's output."""

from collections.abc import Iterator

import regex

from toolbay.policy.deadline import CannotJudge, Deadline
from toolbay.policy.patterns import check_pattern
from toolbay_agent.definition import Outcome
from toolbay_agent.errors import ErrorCode, ToolError
from toolbay_agent.policy import Limits
from toolbay_agent.text.budget import Page, first_bytes, size_of, with_notices
from toolbay_agent.text.numbering import clipped, counted, numbered, split_lines
from toolbay_agent.tools.output import OutputArguments, OutputData

MAX_SEARCH_S = 2


def expand(text: str, about: str, arguments: OutputArguments, limits: Limits) -> Outcome[OutputData]:
    """Page or search an earlier call's text. A search can take a while, and lets other threads run."""
    lines = [line.removesuffix("\n") for line in split_lines(text)]
    first = arguments.offset or 1
    first = max(len(lines) + first + 1, 1) if first < 0 else first
    wanted = list(enumerate(lines[first - 1 :], first))
    if wanted and not arguments.pattern:
        wanted[0] = first, wanted[0][1][arguments.column - 1 :]
    page, shown = Page(limits), list[int]()
    has_more, next_column = False, None
    for number, line in _matching(wanted, arguments.pattern) if arguments.pattern else wanted:
        is_done = next_column or len(shown) == arguments.limit
        if is_done or not page.add(numbered(number, line)):
            if shown:
                has_more = True
                break
            kept = first_bytes(line, page.bytes_left - size_of(numbered(number, "\n")))
            page.add(numbered(number, kept))
            next_column = None if arguments.pattern else arguments.column + len(kept)
        shown.append(number)
    data = OutputData(
        total_lines=len(lines),
        dropped_bytes=0,
        start_line=shown[0] if shown else None,
        end_line=shown[-1] if shown else None,
        next_offset=shown[-1] + 1 if has_more else None,
        next_column=next_column,
    )
    output = with_notices(page.text(), about, *_notices(data, first))
    return Outcome(output, data, bool(next_column) or (has_more and len(shown) != arguments.limit))


def _matching(lines: list[tuple[int, str]], pattern: str) -> Iterator[tuple[int, str]]:
    try:
        compiled = regex.compile(check_pattern(pattern), cache_pattern=False)
    except ValueError as error:
        advice = "Put a backslash before a special character to match the character itself."
        raise ToolError(ErrorCode.INVALID_ARGUMENT, f"The pattern is refused: {error}. {advice}") from None
    deadline = Deadline(MAX_SEARCH_S)
    try:
        for number, line in lines:
            if match := compiled.search(line, timeout=deadline.check(), concurrent=True):
                text = clipped(line, match.start())
                yield number, text if text == line else f"{text} [match at column {match.start() + 1}]"
    except (TimeoutError, CannotJudge, MemoryError):
        message = f"The search took over {MAX_SEARCH_S} s. Try a simpler pattern."
        raise ToolError(ErrorCode.TIMEOUT, message) from None


def _notices(data: OutputData, first: int) -> Iterator[str]:
    total = counted(data.total_lines, "line")
    if not data.total_lines:
        yield "It is empty."
    elif first > data.total_lines:
        yield f"It has {total}, so offset {first} is past its end."
    elif data.end_line is None:
        yield f"No line matches. It has {total}."
    if data.next_column:
        yield f"For the rest of that line, use offset={data.end_line} and column={data.next_column}."
    if data.next_offset:
        yield f"It has {total}. Continue with offset={data.next_offset}."
