"""Adds a credential to a request, and redacts it from the response."""

import contextlib
import re
import zlib
from collections.abc import Iterator
from urllib.parse import parse_qsl, urljoin

from toolbay.access.credentials import LiveCredential
from toolbay.access.redaction import Inflater, Redactor
from toolbay.core.headers import Headers, values, without
from toolbay.core.hosts import Origin
from toolbay.egress.decisions import Cause, Refusal
from toolbay.schemas import credentials

_REROUTING = frozenset(
    b"x-http-method x-http-method-override x-method-override x-original-method x-original-url x-original-uri "
    b"x-rewrite-url x-forwarded-host x-forwarded-method x-forwarded-prefix x-forwarded-uri x-host "
    b"forwarded".split()
)
"""With these, some servers act on another method, path or host than the one that was granted."""
_INFLATABLE = ([b"gzip"], [b"x-gzip"], [b"deflate"])
_LINKED = re.compile(rb"(?<=<)[^<>]+(?=>)")
_SHOWN_CHARS = 200


def check_grant(credential: LiveCredential, method: str, target: str) -> None:
    """Raise a Refusal unless the credential grants this method and path."""
    view, (path, _, query) = credential.view, target.partition("?")
    overrides = [value.upper() for name, value in parse_qsl(query.replace(";", "&")) if name == "_method"]
    if not {method, *overrides} <= set(view.methods):
        fault = f"grants only {', '.join(view.methods)}"
    elif not credentials.is_plain(path) or "#" in target:
        fault = "takes no path with . or .., a backslash or a control character, encoded or not"
    elif not credentials.is_under(path, view.paths):
        # Whole or not at all, since a cut could leave part of a secret.
        shown = path if len(path) <= _SHOWN_CHARS else "that path"
        fault = f"does not grant {shown}, only {', '.join(view.paths)[:_SHOWN_CHARS]}"
    else:
        return
    raise Refusal(Cause.NOT_GRANTED, f"The credential {view.name} {fault}.")


class Injector:
    """Handles one request. The secret goes into its head, and is redacted from all that comes back."""

    def __init__(self, credential: LiveCredential, target: str) -> None:
        self._credential = credential
        self._target = target
        self._redactor = Redactor(credential.spellings)
        self._inflater: Inflater | None = None

    def request_headers(self, headers: Headers) -> Headers:
        name, value = self._credential.header()
        replaced = {*_REROUTING, b"accept-encoding", b"authorization", name.lower().replace(b"_", b"-")}
        # A compressed echo would get past the redactor.
        return [*without(headers, replaced), (b"Accept-Encoding", b"identity"), (name, value)]

    def response_headers(self, headers: Headers) -> Headers:
        """Redact and rewrite a response's headers. Raises a Refusal for a body that can't be inspected."""
        # A cookie is often a login of its own, which would outlast the grant.
        headers = without(headers, {b"set-cookie"})
        if codings := [each for each in values(headers, b"content-encoding") if each != b"identity"]:
            if codings not in _INFLATABLE:
                raise self._unreadable()
            self._inflater = Inflater()
            headers = without(headers, {b"content-encoding", b"content-length"})
        return [(self.text(name), self.text(self._relink(name.lower(), value))) for name, value in headers]

    def text(self, text: bytes) -> bytes:
        return self._redactor.whole(text)

    def body(self, data: bytes) -> Iterator[bytes]:
        try:
            yield from map(self._redactor.feed, self._inflater.feed(data) if self._inflater else [data])
        except zlib.error:
            raise self._unreadable() from None

    def end_of_body(self) -> bytes:
        try:
            if self._inflater:
                self._inflater.finish()
        except zlib.error:
            raise self._unreadable() from None
        return self._redactor.finish()

    def _relink(self, name: bytes, value: bytes) -> bytes:
        """Point redirects and links at the credential's URL, so that following one is checked again."""
        if name == b"link":
            return _LINKED.sub(lambda found: self._local_url(found[0]), value)
        return self._local_url(value) if name == b"location" else value

    def _local_url(self, location: bytes) -> bytes:
        view = self._credential.view
        with contextlib.suppress(ValueError):
            origin, rest = Origin.split(urljoin(view.origin + self._target, location.decode("latin-1")))
            if origin == self._credential.origin:
                return (view.url + rest).encode("latin-1")
        return location

    def _unreadable(self) -> Refusal:
        to = self._credential.origin.destination
        return Refusal(
            Cause.BAD_RESPONSE, f"{to} answered in an encoding that can't be checked for the secret."
        )
