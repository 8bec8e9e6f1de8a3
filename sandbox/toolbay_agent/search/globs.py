"""Glob patterns. Matching never backtracks over more than one wildcard, so no pattern can stall the agent."""

import itertools
import re
from collections.abc import Iterable, Sequence

from toolbay_agent.errors import ErrorCode, ToolError
from toolbay_agent.text.budget import whole_if_short

GLOB = {"min_length": 1, "max_length": 4096}
"""Field metadata for a glob."""
MAX_ALTERNATIVES = 256
_MAX_TOKENS = 16_384

# A token is one literal character, or else the regular expression of a wildcard.
_Tokens = tuple[str, ...]
_STAR = "[^/]*"
_ANY_DEPTH = (_STAR, _STAR)
_TOKEN = r"(?s)\\.|\[[!^]?+\]?+(?:\[:[a-z]+:\]|\\.|[^\]\\])*+\]|."
_CLASS_ITEM = r"(?s)\[:([a-z]+):\]|\\?(.)(?:-\\?(.))?"
_NAMED_CLASSES = {
    "alnum": "a-zA-Z0-9",
    "alpha": "a-zA-Z",
    "blank": r" \t",
    "digit": "0-9",
    "lower": "a-z",
    "punct": r"!-/:-@\[-`{-~",
    "space": r" \t-\r",
    "upper": "A-Z",
    "xdigit": "0-9a-fA-F",
}
_SYNTAX_ERRORS = {
    "[": "a [ is never closed",
    "{": "a { is never closed",
    "}": "a } closes nothing",
    "\\": "it ends in a backslash",
}


class Glob:
    """A pattern for files, split into the directory that it names and what must match beneath that."""

    def __init__(self, pattern: str) -> None:
        alternatives = [_for_files(tokens) for tokens in _expand(pattern)]
        shared = 0
        while all(
            len(each) > shared + 1 and each[shared] == alternatives[0][shared] and _is_literal(each[shared])
            for each in alternatives
        ):
            shared += 1
        self.directory = "".join(f"{''.join(segment)}/" for segment in alternatives[0][:shared])
        """The leading part without wildcards, as a path; empty if there is none."""
        rests = [[segment for segment in each[shared:] if segment != (".",)] for each in alternatives]
        if any(not rest or () in rest or (".", ".") in rest for rest in rests):
            raise _malformed(pattern, "a leading / or a .. must come before every wildcard and brace")
        self.depth = None if any(_ANY_DEPTH in rest for rest in rests) else max(map(len, rests))
        """How far beneath the directory a match can lie."""
        endings = {_ending(rest[-1]) for rest in rests}
        self.endings = [] if "" in endings else sorted(endings)
        """The name of every match ends in one of these, if there are any."""
        self._regex = re.compile("|".join(_path_regex(rest, r"\Z") for rest in rests))

    def matches(self, relative: str) -> bool:
        return self._regex.match(relative) is not None


class Exclusions:
    """Patterns that leave out an entry and all that is under it. One that ends in / is for directories."""

    def __init__(self, patterns: Iterable[str], directory: str) -> None:
        regexes = []
        size = 0
        for pattern in patterns:
            inside = pattern.startswith(f"{directory}/")
            for tokens in _expand(pattern[len(directory) :] if inside else pattern):
                _check_size(pattern, 1, size := size + len(tokens))
                for_directories = tokens[-1] == "/"
                segments = _segments(tokens[:-1] if for_directories else tokens)
                if segments := [segment for segment in segments if segment not in ((), (".",))]:
                    regexes.append(_path_regex(segments, "/" if for_directories else r"(?:/|\Z)"))
        self._regex = re.compile("|".join(regexes) or "(?!)")

    def cover(self, relative: str) -> bool:
        """Whether a path is left out. A directory's is given with a / after it."""
        return self._regex.match(relative) is not None


def _expand(pattern: str) -> list[_Tokens]:
    """Return the pattern's alternatives, with no braces left."""
    if "\0" in pattern:
        raise _malformed(pattern, "it holds a NUL character")
    current: list[_Tokens] = [()]
    open_braces: list[tuple[list[_Tokens], list[_Tokens]]] = []
    for token in re.findall(_TOKEN, pattern):
        if token == "{":
            open_braces.append((current, []))
            current = [()]
        elif token in ",}" and open_braces:
            heads, choices = open_braces[-1]
            choices += current
            current = [()]
            _check_size(pattern, len(heads) * len(choices), 0)
            if token == "}":
                open_braces.pop()
                current = [head + choice for head in heads for choice in choices]
        elif token in _SYNTAX_ERRORS:
            raise _malformed(pattern, _SYNTAX_ERRORS[token])
        else:
            as_tool_error = _translate(token, pattern)
            current = [(*tokens, as_tool_error) for tokens in current]
        _check_size(pattern, len(current), sum(map(len, current)))
    if open_braces:
        raise _malformed(pattern, _SYNTAX_ERRORS["{"])
    if not any(current):
        raise _malformed(pattern, "it is empty")
    return [tokens for tokens in dict.fromkeys(current) if tokens]


def _translate(token: str, pattern: str) -> str:
    if token[0] != "[":
        return {"*": _STAR, "?": "[^/]"}.get(token, token[-1])
    negated = token[1] in "!^"
    items = []
    for name, low, high in re.findall(_CLASS_ITEM, token[1 + negated : -1]):
        if name and name not in _NAMED_CLASSES:
            raise _malformed(pattern, f"there is no class [:{name}:]")
        if high and high < low:
            raise _malformed(pattern, f"the range {low}-{high} runs backwards")
        items.append(_NAMED_CLASSES.get(name) or f"\\U{ord(low):08x}-\\U{ord(high or low):08x}")
    return f"(?!/)[{'^' * negated}{''.join(items)}]"


def _segments(tokens: _Tokens) -> list[_Tokens]:
    """Split at slashes. An absolute pattern starts with an empty segment; one with no slash, with `**`."""
    if "/" not in tokens:
        return [_ANY_DEPTH, tokens]
    groups = itertools.groupby(tokens, lambda token: token == "/")
    return [()] * (tokens[0] == "/") + [tuple(group) for is_slash, group in groups if not is_slash]


def _for_files(tokens: _Tokens) -> list[_Tokens]:
    return _segments(tokens + _ANY_DEPTH if tokens[-1] == "/" else tokens)


def _path_regex(segments: Sequence[_Tokens], end: str) -> str:
    if segments[-1] == _ANY_DEPTH:
        segments = [*segments, (_STAR,)]
    runs = [""]
    for segment in segments:
        if segment == _ANY_DEPTH:
            runs.append("")
        else:
            runs[-1] += _name_regex(segment) + "/"
    runs[-1] = runs[-1][:-1] + end
    return _joined(runs, "(?:[^/]*+/)*")


def _name_regex(segment: _Tokens) -> str:
    runs = [""]
    for token in segment:
        if token == _STAR:
            runs.append("")
        else:
            runs[-1] += re.escape(token) if len(token) == 1 else token
    return rf"(?>{_joined(runs, _STAR)}(?![^/]))"


def _joined(runs: list[str], gap: str) -> str:
    """Join runs with a gap between each two. A middle run's first fit is never a wrong choice."""
    if len(runs) == 1:
        return runs[0]
    return runs[0] + "".join(f"(?>{gap}?{run})" for run in runs[1:-1] if run) + gap + runs[-1]


def _is_literal(segment: _Tokens) -> bool:
    return all(len(token) == 1 for token in segment)


def _ending(segment: _Tokens) -> str:
    """Return the end of a name, in characters that mean the same in every dialect of glob."""
    plain = itertools.takewhile(lambda token: re.fullmatch(r"[\w.-]", token, re.ASCII), reversed(segment))
    ending = "".join(plain)[::-1]
    return "" if ending.endswith(".") else ending


def _check_size(pattern: str, alternatives: int, tokens: int) -> None:
    if alternatives > MAX_ALTERNATIVES or tokens > _MAX_TOKENS:
        raise ToolError(
            ErrorCode.INVALID_ARGUMENT,
            f"The glob {whole_if_short(pattern)} expands to more than {MAX_ALTERNATIVES} alternatives or "
            f"{_MAX_TOKENS} characters in all. Use wildcards in place of braces, or make several calls.",
        )


def _malformed(pattern: str, cause: str) -> ToolError:
    return ToolError(
        ErrorCode.INVALID_ARGUMENT,
        f"The glob {whole_if_short(pattern)} is malformed: {cause}. Globs have *, **, ?, [a-z] and {{a,b}}; "
        "a backslash makes the next character literal.",
    )
