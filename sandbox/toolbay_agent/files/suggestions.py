"""Suggests what a path that does not exist may have meant."""

import itertools
import os
from collections.abc import Callable

from toolbay_agent import mounts
from toolbay_agent.errors import ErrorCode, ToolError
from toolbay_agent.paths import Paths
from toolbay_agent.text.budget import printable
from toolbay_agent.text.encodings import REPLACEMENT, has_undecodable, masked
from toolbay_agent.text.matching import fold

_MAX_LISTED = 20_000
_SUGGESTIONS = 3
_ODD_NAMES = (
    "$'…' is how bash writes a name with control characters or bytes that are not UTF-8, and only bash takes "
    f"it. read and edit take the plain name, with {REPLACEMENT} (U+FFFD) for each such byte, if only one "
    "file fits. Otherwise use bash, for instance to rename the file."
)


def equivalent(real: str, paths: Paths) -> str | None:
    """Find the one allowed file whose path differs only in Unicode form or in lookalike characters."""
    return _only_match(real, paths, _canonical)


def shown_as(real: str, paths: Paths) -> str | None:
    """Find the one allowed file whose path is not UTF-8, and is shown in results as this missing one."""
    return _only_match(real, paths, _as_shown) if REPLACEMENT in real and is_missing(real) else None


def _only_match(real: str, paths: Paths, key_of: Callable[[str], str]) -> str | None:
    found, missing = _split_at_missing(real)
    for name in missing:
        if not os.path.lexists(os.path.join(found, name)):
            key = key_of(name)
            same = [entry for entry in _listing(found) if key_of(entry) == key]
            if len(same) != 1:
                return None
            name = same[0]
        found = os.path.join(found, name)
    return os.path.realpath(found) if _is_allowed(found, paths) and os.path.exists(found) else None


def not_found(path: str, real: str, paths: Paths, advice: str = "") -> ToolError:
    """Build the error for a missing file, with similar names that the path policy allows."""
    if os.path.islink(paths.absolute(path)):
        message = f"{path} is a link to {paths.display(real)}, which does not exist."
    elif near := _near(real, paths):
        shown = [paths.display(each) for each in near]
        message = f"{path} does not exist. Did you mean {' or '.join(map(printable, shown))}?"
        if any(map(has_undecodable, shown)) or "$'" in path:
            advice = _ODD_NAMES
    elif "$'" in path:
        message, advice = f"{path} does not exist.", _ODD_NAMES
    elif os.path.isabs(path) or path.startswith("~/"):
        message = f"{path} does not exist."
    else:
        message = f"{path} does not exist in the working directory, {paths.cwd}."
    return ToolError(ErrorCode.NOT_FOUND, f"{message} {advice}".rstrip())


def is_missing(real: str) -> bool:
    """Whether nothing is there. Any other trouble is left for whoever opens the path to report."""
    try:
        mounts.lstat(real)
    except OSError as error:
        return isinstance(error, FileNotFoundError)
    return False


def _near(real: str, paths: Paths) -> list[str]:
    from difflib import get_close_matches

    directory, missing = _split_at_missing(real)
    if not missing:
        return []
    wanted = _canonical(missing[0]).casefold()
    entries: dict[str, list[str]] = {}
    for entry in sorted(_listing(directory)):
        entries.setdefault(_canonical(entry).casefold(), []).append(entry)
    stem = os.path.splitext(wanted)[0]
    same_stem = [key for key in entries if os.path.splitext(key)[0] == stem]
    close = get_close_matches(wanted, entries, n=4 * _SUGGESTIONS, cutoff=0.75)
    found = []
    for entry in (entry for key in dict.fromkeys([*close, *same_stem]) for entry in entries[key]):
        whole = os.path.join(directory, entry, *missing[1:])
        if _is_allowed(whole, paths) and os.path.lexists(whole):
            found.append(whole)
    return found[:_SUGGESTIONS]


def _split_at_missing(real: str) -> tuple[str, list[str]]:
    missing: list[str] = []
    while not os.path.lexists(real):
        real, name = os.path.split(real)
        missing.append(name)
    return real, missing[::-1]


def _is_allowed(path: str, paths: Paths) -> bool:
    return not any(paths.denial(each, named=True) for each in (path, os.path.realpath(path)))


def _listing(directory: str) -> list[str]:
    try:
        with os.scandir(directory) as entries:
            return [entry.name for entry in itertools.islice(entries, _MAX_LISTED)]
    except OSError:
        return []


def _as_shown(name: str) -> str:
    return masked(name)[0]


def _canonical(name: str) -> str:
    if name.isascii():
        return name
    import unicodedata

    return fold(unicodedata.normalize("NFC", _as_shown(name)))
