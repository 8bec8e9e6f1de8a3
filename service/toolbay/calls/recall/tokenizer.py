"""Turns text into terms, in one way for what is indexed and for what is asked.

A database's own tokenizer knows neither `camelCase` nor the scripts that have no spaces, and differs from
one database to the next. So it only ever gets terms, which contain no ASCII but letters and digits.
"""

import re
import unicodedata
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from itertools import pairwise

import regex

MAX_CLAUSES = 48

Phrase = tuple[str, ...]

_MAX_WORD_CHARS = 128
_MIN_PREFIX_CHARS, _MIN_PREFIX_DIGITS = 4, 7
_MAX_PHRASE_TERMS = 32
_UNSPACED = (
    r"\p{Han}\p{Hiragana}\p{Katakana}\p{Hangul}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}\p{Tibetan}"
    r"\u30fc\uff70\uff9e\uff9f"  # Kana's marks of length and voice belong to no script.
)
_LETTER = rf"[[\p{{L}}\p{{N}}]--[{_UNSPACED}]]"
_RUN = rf"{_LETTER}[{_LETTER}\p{{M}}]*"
_WORD = regex.compile(
    rf"{_RUN}(?:(?:_+|-){_RUN})*|[{_UNSPACED}][{_UNSPACED}\p{{M}}]*|\p{{Extended_Pictographic}}|[✓✗]",
    regex.VERSION1,
)
_ASCII_WORD = re.compile(r"[A-Za-z0-9]+(?:(?:_+|-)[A-Za-z0-9]+)*")
_IS_UNSPACED = regex.compile(f"[{_UNSPACED}]")
_BREAK = regex.compile(r"[_-]+|(?<=[\p{Ll}\d])(?=\p{Lu})|(?<=\p{Lu})(?=\p{Lu}\p{Ll}{2})", regex.VERSION1)
_NUMBERED = re.compile(r"([a-z]{2,})(\d+)")
_ACCENT = re.compile("[\u0300-\u036f]")
_ENDING = re.compile(r"(?<=[a-z]{3})(?:ings?|ie[sd]?|e[sd]?|(?<![su])s)$")
_DOUBLED = re.compile(r"[a-z]{2}([bgmnpt])\1$")
_ONCE_WITH_E = re.compile(r"[^aeiou]+[aeiou][^aeiouwxy]")


@dataclass(frozen=True)
class Clause:
    """One thing that a query asks for."""

    phrases: tuple[Phrase, ...]
    """Any of them is a match."""
    prefix: str | None = None
    """A term that starts with it is a lesser match."""

    def strength_in(self, spaced: str) -> float:
        """Score how well text from `spaced_terms` matches."""
        if any(f" {' '.join(phrase)} " in spaced for phrase in self.phrases):
            return 1
        return 0.5 if self.prefix and f" {self.prefix}" in spaced else 0


def terms_of(text: str) -> list[str]:
    """Tokenize text: the parts of its words in order, and then each compound word as one term."""
    terms: list[str] = []
    compounds: dict[str | None, None] = {}
    for word in _word_pattern(text).findall(text):
        parts, whole = _analyse(word)
        terms += parts
        compounds[whole] = None
    return [*terms, *filter(None, compounds)]


def spaced_terms(text: str) -> str:
    return f" {' '.join(terms_of(text))} "


def clauses_of(query: str) -> list[Clause]:
    """Parse a query: a clause for each word, and more that reward a path or the whole query in one piece."""
    words = [clause for word in _word_pattern(query).findall(query) for clause in _clauses_of_word(word)]
    pieces = [_in_order(piece)[:_MAX_PHRASE_TERMS] for piece in (query, *query.split())]
    known = {clause.phrases[0] for clause in words}
    longer = [Clause((piece,)) for piece in dict.fromkeys(pieces) if piece and piece not in known]
    longer = longer[: MAX_CLAUSES // 4]
    # Of a long query, the long words say most.
    by_length = sorted(dict.fromkeys(words), key=lambda clause: -sum(map(len, clause.phrases[0])))
    return [*by_length[: MAX_CLAUSES - len(longer)], *longer]


def place_of(text: str, clause: Clause) -> int:
    """Find roughly where in the text the clause matches."""
    terms: list[str] = []
    places: list[int] = []
    lesser = []
    for word in _word_pattern(text).finditer(text):
        parts, whole = _analyse(word[0])
        terms += parts
        places += [word.start() + len(word[0]) * at // len(parts) for at in range(len(parts))]
        if clause.strength_in(f" {' '.join(parts)} {whole or ''} "):
            lesser.append(word.start())
    phrase = list(clause.phrases[0])
    exact = (place for at, place in enumerate(places) if terms[at : at + len(phrase)] == phrase)
    return next(exact, lesser[0] if lesser else 0)


def _word_pattern(text: str) -> re.Pattern[str] | regex.Pattern[str]:
    return _ASCII_WORD if text.isascii() else _WORD


def _in_order(text: str) -> Phrase:
    return tuple(part for word in _word_pattern(text).findall(text) for part in _analyse(word)[0])


def _clauses_of_word(word: str) -> Iterator[Clause]:
    parts, whole = _analyse(word)
    if not parts:
        return
    if whole is None and len(parts) > 1:
        # Where its words begin is not known, so each pair of characters stands for one.
        yield from (Clause((pair,)) for pair in pairwise(parts))
        return
    term = whole or parts[0]
    is_long = len(term) >= (_MIN_PREFIX_DIGITS if term.isdigit() else _MIN_PREFIX_CHARS)
    phrases = (parts[:_MAX_PHRASE_TERMS], (whole,)) if whole else (parts,)
    yield Clause(phrases, term if is_long else None)


def _analyse(word: str) -> tuple[Phrase, str | None]:
    """Split a word into parts, and also join them as one term if they are parts of a name."""
    if not word.isascii() and _IS_UNSPACED.match(word):
        return tuple(_normalize(word)), None
    return _analyse_name(word) if len(word) > _MAX_WORD_CHARS else _analyse_short_name(word)


def _analyse_name(word: str) -> tuple[Phrase, str | None]:
    parts: list[str] = []
    for part in filter(None, map(_normalize, _BREAK.split(word))):
        numbered = _NUMBERED.fullmatch(part)
        parts += numbered.groups() if numbered else [part]
    return tuple(map(_stem, parts)), _stem("".join(parts)) if len(parts) > 1 else None


_analyse_short_name = lru_cache(maxsize=16384)(_analyse_name)


def _normalize(text: str) -> str:
    """Strip case, accents and variant forms."""
    if text.isascii():
        return text.lower()
    bare = _ACCENT.sub("", unicodedata.normalize("NFKD", text).casefold())
    return "".join(it for it in unicodedata.normalize("NFC", bare) if it.isalnum() or not it.isascii())


def _stem(term: str) -> str:
    """Strip the commonest English endings."""
    term = term[:_MAX_WORD_CHARS]
    if not (ending := _ENDING.search(term)):
        return term
    stem = term[: ending.start()]
    if ending[0] == "s":
        return stem
    if ending[0].startswith("ie"):
        return f"{stem}y"
    if _DOUBLED.search(stem):
        return stem[:-1]
    # Or `pipe` would be `pip`, and `notes` would be `not`.
    return f"{stem}e" if _ONCE_WITH_E.fullmatch(stem) else stem
