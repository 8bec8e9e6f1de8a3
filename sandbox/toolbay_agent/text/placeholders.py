"""Puts secrets back for what a model saw in their place: `[secret:NAME]`, or a command's asterisks.

A secret is restored only from the file that is being changed, so it never gets into another.
"""

import bisect
import re
from functools import cached_property

from toolbay_agent.errors import ErrorCode, ToolError
from toolbay_agent.text import asterisks
from toolbay_agent.text.document import Document, View
from toolbay_agent.text.masking import MIN_SECRET_CHARS, Masker

_START = b"[secret:"
_STARS = b"*" * MIN_SECRET_CHARS
_USE_A_COMMAND = "To write the secret's value, use ${name} in a command."

_Meanings = dict[bytes, set[bytes]]


def may_stand_for_secret(text: bytes, masker: Masker) -> bool:
    return bool(masker) and (_START in text or _STARS in text)


def views_for(document: Document, text: bytes) -> list[View]:
    """List the views that a caller's text may have been copied from, the likeliest first."""
    if not (may_stand_for_secret(text, document.masker) and document.plain.secrets):
        return [document.plain]
    if any(placeholder.encode() in text for placeholder in document.masker.placeholders.values()):
        return [document.masked]
    return [document.plain, document.starred]


class Placeholders:
    def __init__(self, document: Document) -> None:
        self._document = document
        self._names = {text.encode(): name for name, text in document.masker.placeholders.items()}
        self._pattern = re.compile(b"|".join([*map(re.escape, self._names), asterisks.RUN]))

    def restore(self, text: bytes, start: int = 0, end: int = 0, *, saw_stars: bool = False) -> bytes:
        """Put the secrets back in new text.

        It replaces the document's data between the offsets, which its writer may have seen with asterisks.
        """
        if not may_stand_for_secret(text, self._document.masker):
            return text
        nearby = {
            shown: texts
            for shown, texts in self._meanings(start, end).items()
            if saw_stars or shown in self._names
        }
        return self._pattern.sub(lambda found: self._original(found, nearby), text)

    def ambiguous(self, text: bytes) -> ToolError | None:
        """Build the error for a stand-in in the text that has several meanings."""
        if (found := self._pattern.search(text)) is None:
            return None
        return ToolError(
            ErrorCode.INVALID_ARGUMENT,
            f"{found[0][:100].decode(errors='replace')} stands for several different texts in "
            f"{self._document.shown}, and it is not clear which is meant. Leave those lines as they are. "
            + _USE_A_COMMAND.format(name=self._names.get(found[0], "NAME")),
        )

    def _original(self, found: re.Match[bytes], nearby: _Meanings) -> bytes:
        shown, name = found[0], self._names.get(found[0])
        meanings = nearby.get(shown) or self._everywhere.get(shown, set())
        if name is None and shown not in nearby:
            return self._new_stars(found, meanings)
        if not meanings:
            raise ToolError(
                ErrorCode.INVALID_ARGUMENT,
                f"{shown.decode()} is a placeholder for a secret that {self._document.shown} does not hold, "
                f"so it can't be restored there. {_USE_A_COMMAND.format(name=name)}",
            )
        if len(meanings) > 1 and (error := self.ambiguous(shown)):
            raise error
        return next(iter(meanings))

    def _new_stars(self, found: re.Match[bytes], meanings: set[bytes]) -> bytes:
        """Resolve newly written asterisks, which count as a secret only where they stand like a value."""
        stars, follows_word = found[0], re.search(rb"\w", asterisks.before(found))
        if meanings == {stars}:
            return stars
        if follows_word and asterisks.is_long_value(found) and len(meanings) == 1:
            return next(iter(meanings))
        if (follows_word and meanings) or asterisks.may_be_secret(found, self._document.masker):
            raise ToolError(
                ErrorCode.INVALID_ARGUMENT,
                f"{len(stars)} asterisks are how a command's output shows one of the session's secrets, and "
                f"they can't be restored here in {self._document.shown}. "
                f"{_USE_A_COMMAND.format(name='NAME')} If asterisks are meant, write another number of them.",
            )
        return stars

    @cached_property
    def _everywhere(self) -> _Meanings:
        return self._meanings(0, len(self._document.data))

    def _meanings(self, start: int, end: int) -> _Meanings:
        """Map each stand-in between two offsets to what it is shown for. A literal one means itself."""
        document = self._document
        meanings: _Meanings = {}
        secrets = document.plain.secrets
        for secret in secrets[bisect.bisect_left(secrets, (start,)) : bisect.bisect_left(secrets, (end,))]:
            shown = document.masker.placeholders[secret.name].encode()
            meanings.setdefault(shown, set()).add(document.data[secret.start : secret.end])
        for found in self._pattern.finditer(document.starred.text, start, end):
            meanings.setdefault(found[0], set()).add(document.data[found.start() : found.end()])
        return meanings
