"""Reads one word as bash does: removes its quoting, marks what is unknown, and finds what it runs."""

import re
from abc import ABC, abstractmethod
from contextlib import suppress

from toolbay.policy.globs import SOME_TEXT, SOME_WORDS, is_known
from toolbay.policy.shell.escapes import unescape
from toolbay.policy.shell.expansion import literal, unquoted
from toolbay.policy.shell.parts import Parts, Unreadable

PIPE_PATH = f"/dev/fd/{SOME_TEXT}"
"""What `<(…)` expands to."""

_PLAIN = re.compile(r"""[^ \t\n;&|()<>\\'"$`]+""")
_PLAIN_IN_QUOTES = re.compile(r'[^\\"$`]+')
_PLAIN_IN_BRACKETS = re.compile(r"""[^\\'"$`()\[\]}<>]+""")
_SINGLE_QUOTED = re.compile(r"'([^']*)'")
_ANSI_QUOTED = re.compile(r"\$'((?:[^\\']++|\\.)*+)'", re.DOTALL)
_BACKQUOTED = re.compile(r"`((?:[^\\`]++|\\.)*+)`", re.DOTALL)
_PARAMETER = re.compile(r"\$(?:[A-Za-z_](?:[A-Za-z0-9_]|\\\n)*+|[0-9@*#?$!-])")
_HOME = re.compile(r'\$(?:HOME|\{HOME\})(?="?(?:[/ \t\n;&|)]|\Z))')
_CONTINUATIONS = re.compile(r"(?:\\\n)++")
_ASSIGNS_DEFAULT = re.compile(r"(!?\w+)(?:\[[^\]]*\])?:?=")
_CODE_IN_SUBSCRIPT = re.compile(r"\w\[(?=[^\[\]]*?(?:\$\(|`))|\A\w++\+?=\((?=[\s\S]*?(?:[$<>]\(|`))")
_CLOSERS = {"(": ")", "[": "]", "{": "}"}


class WordReader(ABC):
    def __init__(self, text: str, parts: Parts) -> None:
        self._text = text
        self._position = 0
        self._parts = parts

    @abstractmethod
    def _substitution(self) -> str:
        """Read commands up to and with their closing parenthesis, and give their output."""

    @abstractmethod
    def _read_code(self, code: str) -> None:
        """Read another text of commands."""

    def _at(self, *starts: str) -> bool:
        return self._text.startswith(starts, self._position)

    def _take(self, pattern: re.Pattern[str]) -> re.Match[str] | None:
        if found := pattern.match(self._text, self._position):
            self._position = found.end()
        return found

    def _expect(self, pattern: re.Pattern[str]) -> re.Match[str]:
        if found := self._take(pattern):
            return found
        raise Unreadable("a quote is not closed")

    def _skip_continuations(self) -> bool:
        before = self._text[self._position - 1 : self._position]
        if not self._take(_CONTINUATIONS):
            return False
        if before == "$" or (before and before in "<>&|;()" and self._at(*"<>&|;()-")):
            raise Unreadable("an operator is split over two lines")
        return True

    def _word(self, *, patterns: bool = False, regex: bool = False) -> str:
        """Read up to an unquoted blank or operator. `patterns` takes in `@(a|b)`, and `regex` any group."""
        pieces = []
        start = self._position
        while True:
            self._parts.deadline.check()
            if plain := self._take(_PLAIN):
                pieces.append(unquoted(plain[0]))
            elif self._at("\\", "'", '"', "$", "`", "<(", ">("):
                pieces.append(self._special(first=self._position == start))
            elif self._at("(") and (
                regex or (patterns and pieces and self._text[self._position - 1] in "?*+@!")
            ):
                self._bracketed()
                pieces.append(SOME_TEXT)
            elif regex and self._at("|"):
                self._position += 1
            else:
                break
        word = "".join(pieces)
        self._read_subscripts(literal(word))
        return word

    def _special(self, *, first: bool = False) -> str:
        if self._skip_continuations():
            return ""
        if self._at("\\"):
            self._position += 2
            return self._text[self._position - 1 : self._position] or "\\"
        if self._at("'"):
            return self._expect(_SINGLE_QUOTED)[1]
        if self._at("$'"):
            return unescape(self._expect(_ANSI_QUOTED)[1]).partition("\0")[0]
        if self._at('"', '$"'):
            self._position = self._text.index('"', self._position) + 1
            return self._double_quoted(closed=True, first=first)
        if self._at("<(", ">("):
            self._position += 2
            self._substitution()
            return PIPE_PATH
        return self._expansion(quoted=False, first=first)

    def _double_quoted(self, *, closed: bool, first: bool = False) -> str:
        """Read up to the closing quote, or else to the end, as in a here-document."""
        pieces: list[str] = []
        while self._position < len(self._text):
            self._parts.deadline.check()
            if plain := self._take(_PLAIN_IN_QUOTES):
                pieces.append(plain[0])
            elif self._at("$", "`"):
                pieces.append(self._expansion(quoted=True, in_string=closed, first=first and not pieces))
            elif not self._skip_continuations():
                if closed and self._at('"'):
                    self._position += 1
                    return "".join(pieces)
                self._position += 1 + (self._at("\\$", "\\`", "\\\\") or (closed and self._at('\\"')))
                pieces.append(self._text[self._position - 1])
        if closed:
            raise Unreadable("a quote is not closed")
        return "".join(pieces)

    def _expand_text(self, text: str) -> str:
        """Expand a text in which only `$` and backquotes have a meaning."""
        with self._parts.nested():
            return type(self)(text, self._parts)._double_quoted(closed=False)

    def _expansion(self, *, quoted: bool, in_string: bool = False, first: bool = False) -> str:
        unknown = SOME_TEXT if quoted else SOME_WORDS
        if self._at("`"):
            code = self._expect(_BACKQUOTED)[1].replace("\\\n", "")
            self._read_code(re.sub(r'\\([\\`$"])' if in_string else r"\\([\\`$])", r"\1", code))
            return unknown
        if first and self._parts.home_is_known and self._take(_HOME):
            return "~"
        if parameter := self._take(_PARAMETER):
            return {"$@": SOME_WORDS}.get(parameter[0], SOME_TEXT if parameter[0][1] in "#?$!" else unknown)
        self._position += 1
        if self._arithmetic():
            return SOME_TEXT
        if self._at("["):
            self._note_arithmetic(self._bracketed())
            return SOME_TEXT
        if self._at("("):
            self._position += 1
            output = self._substitution()
            return output.rstrip("\n") if quoted and is_known(output) else unknown
        if self._at("{"):
            inside = self._bracketed().replace("\\\n", "")
            self._note_parameter(inside)
            return SOME_WORDS if "@" in inside or inside.startswith("!") else unknown
        return "$"

    def _note_parameter(self, inside: str) -> None:
        if inside.endswith("@P") or inside.startswith((" ", "\t", "\n", "|")):
            # Whole or not at all, since a cut could leave part of a secret.
            self._parts.doubts.append(f"`${{{inside if len(inside) <= 40 else '…'}}}` can run commands")
        elif assigned := _ASSIGNS_DEFAULT.match(inside):
            self._parts.assigned.append(assigned[1].replace("!", SOME_TEXT))

    def _arithmetic(self) -> bool:
        """Read `((…))`, unless it turns out to be one subshell in another."""
        if not self._at("(("):
            return False
        start = self._position
        self._position += 1
        with suppress(Unreadable):
            inside = self._bracketed()
            if self._at(")"):
                self._position += 1
                self._note_arithmetic(inside)
                return True
        self._position = start
        return False

    def _note_arithmetic(self, expression: str) -> None:
        # Arithmetic can only set a number, which is harmless but for being a directory's name.
        if re.search(r"(?<![\w$])(?<!\$\{)PATH\b", expression):
            self._parts.assigned.append("PATH")

    def _bracketed(self) -> str:
        """Read from an opening bracket to its partner, and give what is written between them."""
        opener = self._text[self._position]
        start = self._position = self._position + 1
        depth = 1
        with self._parts.nested():
            while depth:
                self._parts.deadline.check()
                self._take(_PLAIN_IN_BRACKETS)
                if self._position >= len(self._text):
                    raise Unreadable(f"a `{opener}` is not closed")
                if self._at("'", "$'"):
                    # These quotes hide a bracket, but whether they also stop expansion depends on the place.
                    self._expand_text(self._special())
                elif self._at("\\", '"', "$", "`", "<(", ">("):
                    self._read_subscripts(self._special())
                else:
                    depth += self._at(opener) - self._at(_CLOSERS[opener])
                    self._position += 1
        return self._text[start : self._position - 1]

    def _read_subscripts(self, value: str) -> None:
        """Read the commands in `a[$(…)]` or `a=($(…))`, which bash runs if this is a number or an array."""
        for found in _CODE_IN_SUBSCRIPT.finditer(value):
            self._parts.deadline.check()
            reader = type(self)(value, self._parts)
            reader._position = found.end() - 1
            with suppress(Unreadable):
                reader._bracketed()
