"""Rewrites the headers of requests and responses that pass through a preview."""

import base64
import re
from collections.abc import Callable
from dataclasses import dataclass
from urllib.parse import unquote_to_bytes

from toolbay.core.headers import Headers, end_to_end, without

_FRAMING = (b"transfer-encoding", b"sec-websocket-")
_NOT_FOR_THE_APP = (b"host", b"expect", b"forwarded", b"x-real-ip", b"http2-settings")
_NOT_FOR_THE_APP_PREFIXES = (b"x-forwarded-", b"x-original-")
# The server has a Date of its own. The others would reach past this preview: into other previews' cookies,
# or into the operator's reverse proxy.
_NOT_FROM_THE_APP = (b"date", b"clear-site-data", b"alt-svc", b"x-sendfile", b"x-lighttpd-send-file")
_NOT_FROM_THE_APP_PREFIXES = (b"x-accel-",)
_URL_HEADERS = (b"location", b"content-location", b"refresh", b"link")

SECURITY_HEADERS: Headers = [
    (b"referrer-policy", b"same-origin"),
    (b"origin-agent-cluster", b"?1"),
    (b"x-robots-tag", b"noindex, nofollow"),
    (b"x-accel-buffering", b"no"),
]
"""On every response. They keep the host name from other sites, and previews from scripting one another."""

_SECURITY_HEADER_NAMES = frozenset(name for name, _ in SECURITY_HEADERS)
_ORIGIN = re.compile(rb"(?i)https?://([^/?#]+)")
_ISSUED_KEY = re.compile(rb"tb[kt]_[\w-]{43}|toolbay\.key\.")
_LONG_WORD = re.compile(rb"""[^\s=:;,&?#/"']{16,}""")
_CONTROL = re.compile(rb"[\x00-\x08\x0a-\x1f\x7f]")


@dataclass(frozen=True, kw_only=True)
class Translation:
    """Translates between a preview's public address and the app's own, for one request."""

    port: int
    origin: bytes
    """The preview's public origin."""
    rewrite_host: bool
    client: str | None
    is_key: Callable[[str], bool]
    """Whether the text is one of Toolbay's keys."""
    port_of_host: Callable[[bytes], int | None]
    """The port of a host that is a preview of the same session."""

    def contains_key(self, value: bytes) -> bool:
        """Whether a value contains an API key, alone or as in `Bearer KEY`, `name=KEY` and `user:KEY`."""
        scheme, _, credential = value.strip().partition(b" ")
        if scheme.lower() == b"basic":
            value = _from_base64(credential)
        # The operator's own key may have punctuation in it, so the usual places are tried whole.
        parts = {value, credential, value.partition(b"=")[2], *value.partition(b":")[::2]}
        parts.update(_LONG_WORD.findall(value))
        return bool(_ISSUED_KEY.search(value)) or any(
            self.is_key(part.strip().decode("latin-1")) for part in parts if part
        )

    def target(self, path: bytes, query: bytes) -> bytes:
        kept = b"&".join(pair for pair in query.split(b"&") if not self.contains_key(unquote_to_bytes(pair)))
        return path + b"?" + kept if kept else path

    def request(self, headers: Headers) -> Headers:
        """Rewrite a request's headers for the app. The sender has to add the framing headers."""
        passed = self._host_headers()
        for name, value in _passed_on(headers, _NOT_FOR_THE_APP, _NOT_FOR_THE_APP_PREFIXES):
            if name == b"cookie":
                cookies = (cookie.strip() for cookie in value.split(b";"))
                if value := b"; ".join(cookie for cookie in cookies if not self.contains_key(cookie)):
                    passed.append((name, value))
            elif not self.contains_key(value):
                passed.append((name, self._to_app_url(value) if name in (b"origin", b"referer") else value))
        return passed

    def response(self, headers: Headers, asking_origin: bytes | None) -> Headers:
        """Rewrite a response's headers. `asking_origin` is the request's Origin, as the visitor sent it."""
        passed = list(SECURITY_HEADERS)
        for name, value in _passed_on(headers, _NOT_FROM_THE_APP, _NOT_FROM_THE_APP_PREFIXES):
            if name == b"set-cookie":
                value = _without_domain(value)
            elif name in _URL_HEADERS:
                value = self._to_public_url(value)
            elif name == b"access-control-allow-origin" and asking_origin:
                value = asking_origin if value == self._to_app_url(asking_origin) else value
            if name not in _SECURITY_HEADER_NAMES and not _CONTROL.search(value):
                passed.append((name, value))
        return passed

    def _host_headers(self) -> Headers:
        if self.rewrite_host:
            # With no X-Forwarded-*, since frameworks compare those with Origin too.
            return [(b"host", b"localhost:%d" % self.port)]
        scheme, _, host = self.origin.partition(b"://")
        headers = [(b"host", host), (b"x-forwarded-host", host), (b"x-forwarded-proto", scheme)]
        return [*headers, (b"x-forwarded-for", self.client.encode())] if self.client else headers

    def _to_app_url(self, url: bytes) -> bytes:
        """Rewrite a preview's URL to localhost. A foreign one stays, so the app's check still refuses it."""
        origin = _ORIGIN.match(url) if self.rewrite_host else None
        if origin is None or (port := self.port_of_host(origin[1])) is None:
            return url
        return b"http://localhost:%d%b" % (port, url[origin.end() :])

    def _to_public_url(self, value: bytes) -> bytes:
        port = rb"(?::80)?" if self.port == 80 else rb":%d" % self.port
        own = rb"(?:https?:)?//(?:localhost|127\.0\.0\.1|0\.0\.0\.0|\[::1?\])%b(?=[/?#>']|$)" % port
        # Only where a URL starts. One inside another's query is for that other site to read.
        return re.sub(
            rb"(?i)(^|<|^[\d.]+ *[;,] *url *= *'?)%b" % own, lambda found: found[1] + self.origin, value
        )


def _passed_on(headers: Headers, names: tuple[bytes, ...], prefixes: tuple[bytes, ...]) -> Headers:
    lowered = ((name.lower(), value) for name, value in without(end_to_end(headers), names))
    return [each for each in lowered if not each[0].replace(b"_", b"-").startswith(_FRAMING + prefixes)]


def _without_domain(cookie: bytes) -> bytes:
    pair, *attributes = cookie.split(b";")
    return b";".join([pair, *(it for it in attributes if it.partition(b"=")[0].strip().lower() != b"domain")])


def _from_base64(text: bytes) -> bytes:
    try:
        return base64.b64decode(text)
    except ValueError:
        return text
