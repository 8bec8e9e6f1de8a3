"""What `grep` looks for, as options of ripgrep."""

import re
from dataclasses import dataclass, replace
from functools import cached_property

from toolbay_agent.errors import ErrorCode, ToolError
from toolbay_agent.text.encodings import Encoding
from toolbay_agent.text.masking import Masker

_SPECIAL = r"[\\.+*?()|\[\]{}^$]"
_CARRIAGE_RETURN = r"\r|(?<!\\)(?:\\\\)*\\(?:r|x0[dD]|[xu]\{0*[dD]\})"
_TOKEN = r"(?s)\\[pPxuUb]\{[^}]*\}|\\.|\(\?P?<[\w.\[\]]+>|\[\^?\]?|."
_VERBOSE_FLAG = r"\(\?[a-zA-Z-]*x"
_WIDE = r"(?<!\\)(?:\\\\)*(?:\.|\[\^|\[:\^|\\[wWSDpPxuU])"
"""What can match a character that is not ASCII."""


@dataclass(frozen=True, kw_only=True)
class Query:
    pattern: str
    literal: bool = False
    ignore_case: bool = False
    multiline: bool = False
    encoding: Encoding | None = None

    def __post_init__(self) -> None:
        if "\0" in self.pattern:
            raise ToolError(ErrorCode.INVALID_ARGUMENT, "A pattern cannot contain a NUL character.")

    @cached_property
    def options(self) -> list[str]:
        """The options for a search. They find in CRLF text what the pattern finds in clean text."""
        tokens = _tokens(self._regex)
        if tokens is None:
            return self.plain_options
        regex = "".join(map(self._widened, tokens, [*tokens[1:], ""]))
        # Taking the rest of the line leaves one match in it, where ripgrep would find and store millions.
        return self._options(regex if self.multiline else f"(?:{regex})(?-u:.*)")

    @property
    def plain_options(self) -> list[str]:
        """The options with the pattern as it was given, for an error message that its author can follow."""
        return self._options(self._regex)

    @property
    def has_non_ascii(self) -> bool:
        """Whether it asks for a character that is not ASCII."""
        return not self.pattern.isascii() or re.search(r"\\[pxuU]", self._regex) is not None

    @property
    def may_match_non_ascii(self) -> bool:
        return self.has_non_ascii or re.search(_WIDE, self._regex) is not None

    def masked(self, masker: Masker) -> "Query":
        """Adapt it to masked text: a secret that the pattern spells out in full matches its placeholder."""
        units = re.findall(r"(?s)\\\W|.", self._regex)
        for start, end, name in reversed(list(masker.spans("".join(unit[-1] for unit in units)))):
            units[start:end] = [re.sub(_SPECIAL, r"\\\g<0>", masker.placeholders[name])]
        return replace(self, pattern="".join(units), literal=False)

    def advice(self, stderr: str) -> str:
        """Say what to try when ripgrep refuses the pattern."""
        if "multiline" in stderr:
            return "To match across lines, pass multiline=true."
        if "look-around" in stderr or "backreferences" in stderr:
            return "Match the surrounding text itself instead."
        if "size limit" in stderr:
            return "Use smaller repetition counts."
        return "To search for the text as it is, pass literal=true, or escape ( [ { and the like with \\."

    @property
    def _regex(self) -> str:
        return re.sub(_SPECIAL, r"\\\g<0>", self.pattern) if self.literal else self.pattern

    @cached_property
    def _hides_carriage_returns(self) -> bool:
        return re.search(_CARRIAGE_RETURN, self._regex) is None

    def _options(self, regex: str) -> list[str]:
        return [
            *["--crlf"] * self._hides_carriage_returns,
            *["--ignore-case"] * self.ignore_case,
            *["--multiline", "--multiline-dotall"] * self.multiline,
            # As an argument of its own: after `=`, ripgrep 13 would drop a pattern's leading `=`.
            *("--regexp", regex),
        ]

    def _widened(self, token: str, following: str) -> str:
        if token == "." and following in ("*", "+"):
            # Any run of bytes, so that it does not stop at one that is not UTF-8.
            return "(?-u:.)"
        if token in ("\n", r"\n") and self.multiline and self._hides_carriage_returns:
            return r"(?:\r?\n)"
        return token


def _tokens(regex: str) -> list[str] | None:
    """Split a pattern into tokens, each class as one. None if it is unbalanced or may contain comments."""
    tokens: list[str] = []
    groups = classes = 0
    for token in re.findall(_TOKEN, regex):
        if classes:
            tokens[-1] += token
        else:
            tokens.append(token)
            groups += (token[0] == "(") - (token == ")")
        if token[0] == "[":
            classes += 1
        elif token == "]" and classes:
            classes -= 1
        if groups < 0 or token == "\\":
            return None
    return None if groups or classes or re.search(_VERBOSE_FLAG, regex) else tokens
