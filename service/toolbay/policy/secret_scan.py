"""Finds the well-known shapes of credentials that a call would newly put into a file."""

import re
from collections.abc import Iterator
from functools import cache
from typing import Any, NamedTuple

from toolbay_agent.definition import A, Risk, Tool

MAX_CREDENTIALS = 100

_PIECE_CHARS = 256 * 1024
_LONGEST_MATCH_CHARS = 8 * 1024


class Credential(NamedTuple):
    kind: str
    """Such as "AWS access key"."""
    text: str
    """As it stands in the new text. For a private key, one line of its data."""


class _Shape(NamedTuple):
    kind: str
    prefix: str
    """A literal, which lets a search skip through a text. Every repeat after it is bounded."""
    rest: str
    needs: str = ""
    """A pattern for what a random secret of this kind is almost sure to contain, and a word is not."""


_ALNUM = "[A-Za-z0-9]"
_URL_SAFE = "[A-Za-z0-9_-]"
_MIXED = r"(?=.*[A-Z])(?=.*[a-z])"
_SHAPES = (
    _Shape("AWS access key", "AKIA", "[A-Z2-7]{16}"),
    _Shape("AWS access key", "ASIA", "[A-Z2-7]{16}"),
    _Shape("GitHub token", "gh", f"[pousr]_{_ALNUM}{{36,255}}"),
    _Shape("GitHub token", "github_pat_", f"{_ALNUM}{{22}}_{_ALNUM}{{59}}"),
    _Shape("GitLab token", "gl", rf"(?:pat|ptt|dt|rt|cbt|oas|soat)-{_URL_SAFE}{{20,255}}", _MIXED),
    _Shape("Slack token", "xox", rf"[abeprs]-\d{{1,15}}-{_URL_SAFE}{{20,255}}", _MIXED),
    _Shape("Slack token", "xapp-", rf"\d-[A-Z0-9]{{8,15}}-\d{{8,15}}-{_ALNUM}{{32,128}}"),
    _Shape(
        "Slack webhook", "hooks.slack.com/services/", f"T[A-Z0-9]{{8,12}}/B[A-Z0-9]{{8,12}}/{_ALNUM}{{24}}"
    ),
    _Shape("Stripe key", "sk_live_", f"{_ALNUM}{{24,247}}"),
    _Shape("Stripe key", "rk_live_", f"{_ALNUM}{{24,247}}"),
    _Shape("Google API key", "AIza", f"{_URL_SAFE}{{35}}", _MIXED),
    _Shape("Google OAuth secret", "GOCSPX-", f"{_URL_SAFE}{{28}}", _MIXED),
    _Shape("Anthropic key", "sk-ant-", rf"[a-z]{{3,5}}\d\d-{_URL_SAFE}{{80,255}}", _MIXED),
    _Shape("OpenAI key", "sk-", f"(?:(?:proj|svcacct|admin)-{_URL_SAFE}{{48,255}}|{_ALNUM}{{48}})", _MIXED),
    _Shape("Hugging Face token", "hf_", "[A-Za-z]{34}", _MIXED),
    _Shape("npm token", "npm_", f"{_ALNUM}{{36}}", _MIXED),
    _Shape("PyPI token", "pypi-AgE", f"{_URL_SAFE}{{60,1000}}"),
    _Shape("SendGrid key", "SG.", rf"{_URL_SAFE}{{22}}\.{_URL_SAFE}{{43}}", _MIXED),
    _Shape("DigitalOcean token", "dop_v1_", "[a-f0-9]{64}"),
    _Shape("Docker Hub token", "dckr_pat_", f"{_URL_SAFE}{{27,64}}", _MIXED),
)
# Line ends may be escaped, as in a service account's JSON, and each line may be a string of its own.
_LINE_END = r"[\s\"'+,#]|\\[rn\n]"
_PEM_HEADER = r"(?:Proc-Type|DEK-Info|Version|Comment):[^\n\\]{0,100}+"
_PRIVATE_KEY = (
    rf"PRIVATE KEY(?: BLOCK)?-----(?:{_LINE_END}|{_PEM_HEADER}){{0,64}}+(?P<key>[A-Za-z0-9+/]{{40,76}}+)"
    rf"(?:{_LINE_END}){{0,64}}+(?P<more>[A-Za-z0-9+/]{{0,76}}+)"
)
_PRIVATE_KEY_PREFIX = "PRIVATE KEY"
_PREFIXES = (*(shape.prefix for shape in _SHAPES), _PRIVATE_KEY_PREFIX)
_PLACEHOLDER = (
    r"(?i:example|sample|placeholder|redacted|changeme|your[_-]|dummy|xxxxxx|abcdefgh)|12345678|(.)\1{7}"
)


def added_credentials(tool: Tool[A, Any], arguments: A) -> list[Credential]:
    """Find the credentials in a call's new text that its own old text lacks.

    Each is given once, and no more than MAX_CREDENTIALS in all. The time is linear in the text.
    """
    if tool.risk is not Risk.WRITE:
        return []
    new, old = tool.text_change(arguments)
    added: dict[Credential, None] = {}
    known: set[str] | None = None
    for credential, identity in _credentials_in(new):
        if known is None:
            known = {identity for _, identity in _credentials_in(old)}
        if identity not in known:
            added[credential] = None
            if len(added) == MAX_CREDENTIALS:
                break
    return list(added)


@cache
def _pattern(shape: _Shape) -> re.Pattern[str]:
    """Compile a shape's pattern. A key starts a word, or follows an escape such as `\\n`."""
    prefix = re.escape(shape.prefix)
    start = rf"{prefix}(?:(?<![A-Za-z0-9]{prefix})|(?<=\\[nrt]{prefix}))"
    return re.compile(rf"{start}{shape.rest}(?P<more>{_ALNUM})?")


def _prefixes_in(text: str) -> set[str]:
    """Find the shapes' prefixes. It searches in pieces, between which other threads can run."""
    found = set()
    for start in range(0, len(text), _PIECE_CHARS):
        piece = text[start : start + _PIECE_CHARS + _LONGEST_MATCH_CHARS]
        found |= {prefix for prefix in _PREFIXES if prefix in piece}
    return found


def _matches(pattern: re.Pattern[str], text: str) -> Iterator[re.Match[str]]:
    """Search in pieces, between which other threads can run."""
    for start in range(0, len(text), _PIECE_CHARS):
        end = start + _PIECE_CHARS
        yield from (
            one for one in pattern.finditer(text, start, end + _LONGEST_MATCH_CHARS) if one.start() < end
        )


def _credentials_in(text: str) -> Iterator[tuple[Credential, str]]:
    """Yield each credential in a text, with the string that identifies it."""
    prefixes = _prefixes_in(text)
    for shape in _SHAPES if prefixes else ():
        for found in _matches(_pattern(shape), text) if shape.prefix in prefixes else ():
            secret = found[0][len(shape.prefix) :]
            if not found["more"] and re.match(shape.needs, secret) and not re.search(_PLACEHOLDER, secret):
                yield Credential(shape.kind, found[0]), found[0]
    if _PRIVATE_KEY_PREFIX in prefixes:
        for found in _matches(re.compile(_PRIVATE_KEY), text):
            if len(set(found["key"])) > 10 and "EXAMPLE" not in found["key"]:
                # Keys of one type can share their whole first line.
                own = found["more"] if len(found["more"]) >= 40 else found["key"]
                yield Credential("private key", own), found["key"] + found["more"]
