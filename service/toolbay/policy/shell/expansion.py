"""Brace, tilde and file-name expansion of a word whose quotes are gone."""

import re

from toolbay.policy.globs import SOME_TEXT, SOME_WORDS

_MAX_BRACE_WORDS = 64
_MAX_BRACED_CHARS = 4096

# Unquoted special characters are kept apart from quoted ones as surrogates, like the marks for unknowns.
_SPECIAL = "{,}*?[]~"
_PLACEHOLDERS = "".join(chr(0xD810 + index) for index in range(len(_SPECIAL)))
_OPEN, _COMMA, _CLOSE, _STAR, _QUESTION, _BRACKET, _BRACKET_END, _TILDE = tuple(_PLACEHOLDERS)
_TO_PLACEHOLDERS = str.maketrans(_SPECIAL, _PLACEHOLDERS)
_FROM_PLACEHOLDERS = str.maketrans(_PLACEHOLDERS, _SPECIAL)

_ANY_PLACEHOLDER = re.compile(f"[{_PLACEHOLDERS}]")
_BRACES = re.compile(f"{_OPEN}([^{_OPEN}{_CLOSE}]*){_CLOSE}")
_SEQUENCE = re.compile(r"(?:[-+]?\d+\.\.[-+]?\d+|[A-Za-z]\.\.[A-Za-z])(?:\.\.[-+]?\d+)?")
_OTHER_HOME = re.compile(f"^{_TILDE}[^/]+")


def unquoted(text: str) -> str:
    """Mark the special characters in this piece of a word as unquoted, and so active."""
    return text.translate(_TO_PLACEHOLDERS)


def literal(word: str) -> str:
    """Restore a word's characters where nothing is expanded, as in an assignment."""
    return word if word.isascii() else word.translate(_FROM_PLACEHOLDERS)


def expand(word: str) -> list[str]:
    """Expand a word into words. A leading `~/` stays, and what a glob matches is unknown."""
    if not _ANY_PLACEHOLDER.search(word):
        return [word]
    return [literal(_unglobbed(_OTHER_HOME.sub(SOME_TEXT, one))) for one in _expand_braces(word) if one]


def _expand_braces(word: str) -> list[str]:
    if word.count(_OPEN) > (_MAX_BRACE_WORDS if len(word) <= _MAX_BRACED_CHARS else 0):
        return [SOME_WORDS]
    done: list[str] = []
    pending = [word]
    while pending:
        word = pending.pop()
        if braces := _BRACES.search(word):
            before, inside, after = word[: braces.start()], braces[1], word[braces.end() :]
            if _COMMA in inside:
                pending += [before + option + after for option in reversed(inside.split(_COMMA))]
            elif _COMMA in after and _CLOSE in after and inside and _OPEN not in before + after:
                return [SOME_WORDS]  # Bash pairs the brace with a later one, as in `{a},b}`.
            else:
                pending.append(
                    before + (SOME_TEXT if _SEQUENCE.fullmatch(inside) else f"{{{inside}}}") + after
                )
        else:
            done.append(word)
        if len(done) + len(pending) > _MAX_BRACE_WORDS:
            return [SOME_WORDS]
    return done


def _unglobbed(word: str) -> str:
    start, end = word.find(_BRACKET), word.rfind(_BRACKET_END)
    if 0 <= start < end - 1:
        word = word[:start] + SOME_TEXT + word[end + 1 :]
    return word.replace(_STAR, SOME_TEXT).replace(_QUESTION, SOME_TEXT)
