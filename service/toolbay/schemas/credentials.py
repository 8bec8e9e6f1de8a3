"""Credentials, as the API takes and gives them."""

import re
import unicodedata
from collections.abc import Iterable
from datetime import datetime
from enum import StrEnum
from typing import Annotated, Self
from urllib.parse import unquote

from pydantic import AfterValidator, ConfigDict, Field, model_validator

from toolbay.core.headers import HOP_BY_HOP
from toolbay.core.hosts import Origin
from toolbay.core.types import Input, Output, Page

_MAX_DECODINGS = 4
_SEPARATORS = re.compile(r"[/\\;?#]")
_AMBIGUOUS = re.compile(r"[\x00-\x1f\x7f\\]|%u[0-9a-fA-F]{4}")
_GRANT = re.compile(r"(/[A-Za-z0-9._~!$&'()+,=:@%-]+)*")

MIN_SECRET_CHARS = 8


def grant(text: str) -> str:
    """Normalise a granted path, which stands for itself and all below it. Raises ValueError."""
    path = re.sub(r"/\*{0,2}\Z", "", text)
    if not text.startswith("/") or not _GRANT.fullmatch(path) or not is_plain(path):
        raise ValueError(
            "a path starts with /, is percent-encoded, and has no query, no . or .. and no * but a last /*"
        )
    return path or "/"


def is_plain(path: str) -> bool:
    """Whether a path is safe from traversal, even if a server decodes it again or drops `;` and the rest."""
    for _ in range(_MAX_DECODINGS):
        pieces = (piece.strip() for piece in _SEPARATORS.split(path))
        if _AMBIGUOUS.search(path) or any(piece and not piece.strip(". ") for piece in pieces):
            return False
        try:
            decoded = unicodedata.normalize("NFKC", unquote(path, errors="strict"))
        except UnicodeDecodeError:
            return False
        if decoded == path:
            return True
        path = decoded
    return False


def is_under(path: str, grants: Iterable[str]) -> bool:
    """Whether a grant covers a path. Whole segments are compared, so an encoded slash is no separator."""
    segments = _segments(path)
    return any(segments[: len(start)] == start for start in (_segments(each.rstrip("/")) for each in grants))


def _segments(path: str) -> list[str]:
    return [unquote(segment) for segment in path.split("/")]


class HttpMethod(StrEnum):
    GET = "GET"
    HEAD = "HEAD"
    POST = "POST"
    PUT = "PUT"
    PATCH = "PATCH"
    DELETE = "DELETE"
    OPTIONS = "OPTIONS"


def _origin(text: str) -> str:
    if "@" in text:
        raise ValueError("an origin holds no login; give `username` and `secret`")
    origin, rest = Origin.split(text.strip())
    if rest not in ("", "/"):
        raise ValueError("an origin has no path; give `paths`")
    return str(origin)


def _secret(text: str) -> str:
    """Trim and check a secret. One from a file ends in a line break, and may start with a byte order mark."""
    text = text.removeprefix("\ufeff").strip()
    if len(text) < MIN_SECRET_CHARS or not (text.isascii() and text.isprintable()):
        raise ValueError(f"a secret is one line of at least {MIN_SECRET_CHARS} printable ASCII characters")
    if re.fullmatch(r"(Bearer|Basic|[Tt]oken) \S+", text):
        raise ValueError("give the secret alone; the word before it is the `scheme`, which Toolbay adds")
    return text


def _header(name: str) -> str:
    if name.lower().encode() in {*HOP_BY_HOP, b"host", b"content-length", b"accept-encoding"}:
        raise ValueError("that header belongs to the connection")
    return name


CredentialName = Annotated[str, Field(max_length=63, pattern=r"^[a-z0-9][a-z0-9_-]*$")]
Secret = Annotated[str, Field(min_length=MIN_SECRET_CHARS, max_length=8192), AfterValidator(_secret)]
Paths = Annotated[
    list[Annotated[str, Field(max_length=512), AfterValidator(grant)]], Field(min_length=1, max_length=32)
]
Methods = Annotated[list[HttpMethod], Field(min_length=1, max_length=len(HttpMethod))]


class CredentialRequest(Input):
    model_config = ConfigDict(
        json_schema_extra={
            "examples": [
                {
                    "name": "git",
                    "origin": "https://git.example.com",
                    "username": "bot",
                    "secret": "an-access-token",
                    "paths": ["/acme/app.git"],
                }
            ]
        }
    )

    name: CredentialName
    """Lower-case letters, digits, `-` and `_`. Sessions ask for it by this name."""
    origin: Annotated[str, Field(max_length=300), AfterValidator(_origin)]
    """The one scheme, host and port that the secret is sent to. It can't be changed."""
    secret: Secret
    """A token or a password. It is stored encrypted and never returned."""
    username: Annotated[str, Field(max_length=256, pattern=r"^[^:\x00-\x1f]*$")] | None = None
    """With it, the secret is the password of a Basic login, as git and package indexes expect."""
    header: Annotated[str, Field(max_length=128, pattern=r"^[A-Za-z0-9_-]+$"), AfterValidator(_header)] = (
        "Authorization"
    )
    """The header that carries it."""
    scheme: Annotated[str, Field(max_length=64, pattern=r"^[A-Za-z0-9_-]*$")] | None = None
    """The word before the secret. By default `Bearer` in `Authorization`, and none in another header."""
    paths: Paths = Field(default_factory=lambda: ["/"])
    """The paths that may be asked for, each with all below it. By default, all."""
    methods: Methods = Field(default_factory=lambda: list(HttpMethod))
    """The methods that may be used. By default, all."""

    @model_validator(mode="after")
    def _has_one_scheme(self) -> Self:
        if self.username is not None and (self.scheme or "basic").lower() != "basic":
            raise ValueError("with a `username` the scheme is Basic")
        return self

    def chosen_scheme(self) -> str:
        if self.username is not None:
            return "Basic"
        if self.scheme is None:
            return "Bearer" if self.header.lower() == "authorization" else ""
        return self.scheme


class CredentialUpdate(Input):
    """A field that is left out keeps its value."""

    model_config = ConfigDict(json_schema_extra={"examples": [{"secret": "a-new-access-token"}]})

    secret: Secret | None = None
    """A new secret, used from the next request on."""
    paths: Paths | None = None
    """All of its paths."""
    methods: Methods | None = None
    """All of its methods."""


class Credential(Output):
    name: str
    """Names it in routes, and in a session's `network.credentials`."""
    origin: str
    """Where the secret is sent."""
    url: str
    """What stands for the origin inside a sandbox. It is the same in every session."""
    variable: str
    """The variable in which commands find that URL."""
    username: str | None
    """The user of a Basic login."""
    header: str
    """The header that carries the secret."""
    scheme: str
    """The word before the secret, which may be empty."""
    paths: list[str]
    """The paths that may be asked for, each with all below it."""
    methods: list[HttpMethod]
    """The methods that may be used."""
    created_at: datetime
    """When it was created."""
    updated_at: datetime
    """When it was last changed."""


class CredentialPage(Page):
    items: list[Credential]
    """By name."""
