"""What flows into and out of a simple command, where the line alone tells."""

import re

from toolbay.policy.globs import SOME_WORDS, is_known
from toolbay.policy.shell.escapes import unescape
from toolbay.policy.shell.parts import Simple

_ECHO_OPTION = re.compile(r"-[neE]+")
_MAX_OUTPUT_CHARS = 1024 * 1024


def is_stream(path: str) -> bool:
    """Whether a path may name a pipe or a socket, which unlike a file can be fed by the same line."""
    return re.search(r"(?:^|/)(?:dev/+(?!null$)|proc/)", path) is not None


def redirected_input(simple: Simple) -> str | None:
    """Find the text that a command's own redirections give it. Empty for a file, and None if it has none."""
    for redirect in reversed(simple.redirects):
        if redirect.is_stdin:
            if redirect.operator.startswith("<<"):
                return redirect.target
            is_file = redirect.operator == "<" and not is_stream(redirect.target)
            return "" if is_file and is_known(redirect.target[-1:]) else SOME_WORDS
    return None


def output_of(simple: Simple) -> str:
    """Work out what `echo`, `printf` or `cat` with a here-document prints. Any other output is unknown."""
    match simple.words:
        case ["cat"] | ["cat", "-"]:
            return redirected_input(simple) or SOME_WORDS
        case ["echo", *words]:
            return _echoed(words)
        case ["printf", template, *words] if not template.startswith("-"):
            return _printed(template, words)
    return SOME_WORDS


def _echoed(words: list[str]) -> str:
    start = next((index for index, word in enumerate(words) if not _ECHO_OPTION.fullmatch(word)), len(words))
    text = " ".join(words[start:])
    if "\\" not in text:
        return text + "\n"
    # Without `-e`, and beyond these two escapes, shells differ.
    if words[0] == "-e" and start == 1 and not re.search(r"\\[^nt]", text):
        return unescape(text) + "\n"
    return unescape(text) + "\n" + SOME_WORDS


def _printed(template: str, words: list[str]) -> str:
    pieces = template.split("%s")
    if any("%" in piece for piece in pieces) or len(template) * len(words) > _MAX_OUTPUT_CHARS:
        return SOME_WORDS
    first, *others = map(unescape, pieces)
    if not others:
        return first
    padded = [*words, *[""] * len(others)]
    return "".join(
        first + "".join(padded[start + index] + piece for index, piece in enumerate(others))
        for start in range(0, max(len(words), 1), len(others))
    )
