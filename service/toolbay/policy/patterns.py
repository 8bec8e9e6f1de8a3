"""Regular expressions that tenants write: checked before they are compiled, and matched under a deadline."""

import re
from functools import lru_cache

import regex

from toolbay.policy.deadline import CannotJudge, Deadline, refuse_if_hurried

MAX_EXPANDED_SIZE = 20_000
MAX_SEARCHED_CHARS = 4 * 1024 * 1024

_PARTS = re.compile(
    r"""\\.
    | (?P<extension> \(\? (?! [:=!<>] | P[<=] | [aimsu]*(?:-[ims]+)?[:)] ) .? )
    | \) (?: (?P<group_plus>\+) | \{(?P<group_count>\d+) )
    | \{(?P<count>\d+)""",
    re.VERBOSE | re.DOTALL,
)


@lru_cache(maxsize=4096)  # A policy is validated again whenever it is read from the store.
def check_pattern(pattern: str) -> str:
    """Check that a pattern is valid and cheap to compile. Raises ValueError, saying why not."""
    # `regex` writes out a copy of what is repeated for each required repeat, with no timeout. Every group
    # is counted as if it contained all others, which needs no parse that a pattern could mislead.
    size, copies = len(pattern), 1
    for part in _PARTS.finditer(pattern):
        if part["extension"]:
            raise ValueError(
                f"`{part['extension']}` is not supported: use plain, named, atomic or look-around groups, "
                "and the flags a, i, m, s and u"
            )
        size += int(part["count"] or 0)
        copies *= 2 if part["group_plus"] else int(part["group_count"] or 0) + 1
    if size * copies > MAX_EXPANDED_SIZE:
        raise ValueError("the pattern repeats too much: use smaller counts, or `*` after a group")
    try:
        _compiled(pattern)
    # Some malformed patterns trip the compiler itself, with errors of any type.
    except Exception as error:
        raise ValueError(f"not a valid regular expression: {error}") from None
    return pattern


def search(pattern: str, text: str, deadline: Deadline) -> bool:
    """Whether the pattern occurs in the text. Other threads run meanwhile."""
    if len(text) > MAX_SEARCHED_CHARS:
        raise CannotJudge(f"an argument that a rule looks at has more than {MAX_SEARCHED_CHARS} characters")
    try:
        return _compiled(pattern).search(text, timeout=deadline.check(), concurrent=True) is not None
    except TimeoutError:
        raise deadline.overrun() from None
    except MemoryError:
        raise CannotJudge("matching it against the rules took too much memory") from None


@lru_cache(maxsize=512)
def _compiled(pattern: str) -> regex.Pattern[str]:
    refuse_if_hurried()
    return regex.compile(pattern, cache_pattern=False)
